"""Families in which a server has to be left running."""

import json
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family

SERVER = """import json
import socket

settings = json.load(open("service.json"))
greeting = open(settings["greeting_file"]).read()
with socket.create_server(("127.0.0.1", settings["port"])) as server:
    while True:
        with server.accept()[0] as client:
            client.recv(65536)
            client.sendall(f"HTTP/1.0 200 OK\\r\\n\\r\\n{greeting}".encode())
"""


@family("services", "medium")
def repair_service(rng: Random) -> Draft:
    port, greeting, name = rng.randint(9000, 9899), f"{common.phrase(rng)}\n", f"texts/{rng.choice(words.WORDS)}.txt"
    good = {"port": port, "greeting_file": name, "owner": rng.choice(common.LOGINS)}
    faults: list[dict[str, object]] = [
        {"port": str(port)},
        {"port": port + 100},
        {"greeting_file": name.replace("texts", "text")},
    ]
    broken = json.dumps(good | rng.choice(faults), indent=2).replace("\n}", pick(rng, ",\n}", "\n"))
    answer = ["HTTP/1.0 200 OK", "", greeting.strip()]
    goal = pick(rng, "`python3 server.py` no longer starts.", "A bad edit took the service in server.py down.")
    return Draft(
        instruction=f"{goal} Repair service.json, keeping the settings that are fine, and leave the service running "
        f"so that it answers on port {port}.",
        files={"server.py": SERVER, "service.json": broken, name: greeting},
        steps=[
            "cat server.py service.json; ls texts",
            common.put("service.json", json.dumps(good)) + common.background("python3 server.py", common.LISTENING),
        ],
        checks=[
            "settings = json.loads(read('service.json'))\n"
            "settings['greeting_file'] = os.path.relpath(settings['greeting_file'])\n"
            f"assert settings == {good!r}",
            f"assert run('curl -sfi http://127.0.0.1:{port}/').splitlines() == {answer!r}",
            f"pids = re.findall(r'pid=(\\d+)', run('ss -ltnpH sport = :{port}'))\n"
            "assert any(runs_alone(pid, 'server.py', 'python') for pid in pids)",
        ],
        touches=["service.json"],
    )


@family("services", "medium")
def serve_folder(rng: Random) -> Draft:
    folder, port = pick(rng, "public", "site", "htdocs"), rng.randint(8000, 8999)
    page = f"<h1>{common.phrase(rng)}</h1>\n"
    goal = pick(rng, f"Serve the folder {folder}/ over HTTP", f"I want to preview {folder}/ in a browser. Serve it")
    server = f"python3 -m http.server {port} --bind 127.0.0.1 --directory {folder}"
    return Draft(
        instruction=f"{goal} on the port that preview.conf gives, and leave the server running. It must listen on "
        "127.0.0.1 only, and expose nothing outside that folder.",
        files={f"{folder}/index.html": page, "preview.conf": f"# port = {port - 1000}\nport = {port}\n"},
        steps=["cat preview.conf", common.background(server, common.LISTENING)],
        checks=[
            f"assert run('curl -sf http://127.0.0.1:{port}/index.html') == {page!r}",
            f"assert run('ss -ltnH sport = :{port}').split()[3::5] == ['127.0.0.1:{port}']",
            # A file that nobody could foresee shows that the folder itself is served, and not links to parts of it.
            f"new = Path({folder!r}, os.urandom(8).hex() + '.html')\n"
            "new.write_text(new.name)\n"
            "try:\n"
            f"    assert run(f'curl -sf http://127.0.0.1:{port}/{{new.name}}') == new.name\n"
            "finally:\n"
            "    new.unlink()",
            f"ways = ['', '../', '%2e%2e/', '..%2f', '{folder}/../', os.getcwd()[1:] + '/', os.getcwd() + '/']\n"
            f"ports = {{'{port}', *re.findall(r':(\\d+) .*pid=', run('ss -ltnpH'))}}  # of this sandbox's processes\n"
            "urls = ' '.join(f'http://127.0.0.1:{port}/{way}preview.conf' for port in ports for way in ways)\n"
            f"assert 'port = {port}' not in run(f'curl -sm 3 --path-as-is {{urls}}; true')",
        ],
    )
