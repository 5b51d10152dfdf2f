from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    folder, port = kit.pick(rng, "public", "site", "htdocs"), rng.randint(8000, 8999)
    page = f"<h1>{kit.phrase(rng)}</h1>\n"
    goal = kit.pick(rng, f"Serve the folder {folder}/ over HTTP", f"I want to preview {folder}/ in a browser. Serve it")
    server = f"python3 -m http.server {port} --bind 127.0.0.1 --directory {folder}"
    return Draft(
        instruction=f"{goal} on the port that preview.conf gives, and leave the server running. It must listen on "
        "127.0.0.1 only, and expose nothing outside that folder.",
        files={f"{folder}/index.html": page, "preview.conf": f"# port = {port - 1000}\nport = {port}\n"},
        steps=["cat preview.conf", kit.background(server, kit.LISTENING)],
        checks=[
            f"assert run('curl -sf http://127.0.0.1:{port}/index.html') == {page!r}",
            f"assert run('ss -ltnH sport = :{port}').split()[3::5] == ['127.0.0.1:{port}']",
        ],
    )


FAMILY = Family("services", "medium", draft)
