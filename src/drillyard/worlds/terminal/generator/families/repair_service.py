import json
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family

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


def draft(rng: Random) -> Draft:
    port, greeting, name = rng.randint(9000, 9899), f"{kit.phrase(rng)}\n", f"texts/{rng.choice(words.WORDS)}.txt"
    good = {"port": port, "greeting_file": name, "owner": rng.choice(kit.LOGINS)}
    faults: list[dict[str, object]] = [
        {"port": str(port)},
        {"port": port + 100},
        {"greeting_file": name.replace("texts", "text")},
    ]
    broken = json.dumps(good | rng.choice(faults), indent=2).replace("\n}", kit.pick(rng, ",\n}", "\n"))
    goal = kit.pick(rng, "`python3 server.py` no longer starts.", "A bad edit took the service in server.py down.")
    return Draft(
        instruction=f"{goal} Repair service.json, keeping the settings that are fine, and leave the service running "
        f"so that it answers on port {port}.",
        files={"server.py": SERVER, "service.json": broken, name: greeting},
        steps=[
            "cat server.py service.json; ls texts",
            kit.put("service.json", json.dumps(good)) + kit.background("python3 server.py", kit.LISTENING),
        ],
        checks=[
            f"assert json.loads(read('service.json')) == {good!r}",
            f"assert run('curl -sf http://127.0.0.1:{port}/') == {greeting!r}",
        ],
        touches=["service.json"],
    )


FAMILY = Family("services", "medium", draft)
