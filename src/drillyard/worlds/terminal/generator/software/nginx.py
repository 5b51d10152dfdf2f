"""nginx, serving files and standing in front of an application."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.checks import Check, no_trial_data
from drillyard.worlds.terminal.generator.software.setups import Setup, edit

_APP = '''"""Answers with the path, the X-Site header and the size of the body."""

import http.server
import os
import socketserver


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.path} {self.headers.get('X-Site')} {len(body)}\\n".encode())

    do_POST = do_GET

    def log_message(self, *args):
        pass


if os.path.exists("run/app.sock"):
    os.remove("run/app.sock")
os.umask(0)
socketserver.UnixStreamServer("run/app.sock", Handler).serve_forever()
'''

_TYPES = {
    "css": "text/css",
    "gif": "image/gif",
    "html": "text/html",
    "jpg": "image/jpeg",
    "js": "text/javascript",
    "json": "application/json",
    "pdf": "application/pdf",
    "png": "image/png",
    "svg": "image/svg+xml",
    "txt": "text/plain",
    "woff2": "font/woff2",
    "unheard": "application/octet-stream",
}
# `all FORMAT...` fills each format with every name. `get` and `about` take any number of paths.
# `serves FOLDER PREFIX PATH...` writes those files, and prints how the answers differ from them.
_START = r"""names=(git env htpasswd well-known bak css log php Z 7 $(find . -name '*.conf' -exec cat {} + | new_words))
all() { for format; do printf "$format\n" "${names[@]}"; done; }
rm -f run/{nginx.pid,error.log}; python3 -I app.py > /dev/null & app=$!
nginx -p "$PWD" -c nginx.conf -e run/error.log -g 'daemon off;' > /dev/null & server=$!
until [ -S run/app.sock ] || ! kill -0 $app; do sleep 0.02; done
until [ -S run/site.sock -o -s run/nginx.pid ] || ! kill -0 $server; do sleep 0.02; done
send() { curl -gs -m 20 --path-as-is --unix-socket run/site.sock "$@"; }
get() { send "${@/#/http://localhost/}"; }
about() { local paths=("${@:2}"); send -w "%{stderr}%{$1}\n" "${paths[@]/#/http://localhost/}" 2>&1 > /dev/null; }
fill() { for path; do echo "$path" > "$path"; done; }
serves() {
    local paths=("${@:3}"); fill "${paths[@]/#/$1/}"; get "${paths[@]/#/$2}" | diff - <(cat "${paths[@]/#/$1/}")
}"""


def setup(rng: Random, folder: str) -> Setup:
    site, old, new, files_at = nouns(rng, 4)
    root, api = rng.choice(("public", "www", "htdocs")), rng.choice(("api", "rpc", "v2"))
    secret, limit = token(rng, 8), rng.randint(2, 4)
    temporary = "".join(
        f"    {kind}_temp_path run/{kind};\n" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    files = {
        "README.md": f"""# The {site} site

    python3 app.py &
    nginx -p "$PWD" -c nginx.conf -e run/error.log
    curl --unix-socket run/site.sock http://localhost/

- nginx listens on that socket alone, its workers do not run as root, and it logs errors to `run/error.log`.
- Every file in `{root}` is served, with the usual content type, or as `application/octet-stream` if it has none.
  A folder is served by its `index.html`, with or without a last slash, and is never listed. A missing file is a 404.
- In `{root}`, anything whose name starts with a dot is a 403, however deep it lies, and so is all that is in it.
- `/{files_at}/NAME` serves `store/NAME`. No file outside these two folders is served.
- `/{api}/PATH` goes to the application as `/PATH`, query included, with the header `X-Site: {site}`. It takes bodies of
  up to {limit} MiB, and a larger one is a 413. If the application is down, the answer is a 502.
- `/{old}/PATH` is a 301 to `/{new}/PATH` on the same host, with the same query.
- A NAME or PATH may start with a dot, and may hold escapes such as `%20`.
""",
        "nginx.conf": f"""pid run/nginx.pid;
error_log run/error.log;
events {{}}
http {{
    include /etc/nginx/mime.types;
    default_type application/octet-stream;
    access_log off;
{temporary}    include sites/*.conf;
}}
""",
        "sites/site.conf": f"""server {{
    listen unix:run/site.sock;
    root {root};
    index index.html;
    absolute_redirect off;

    location / {{
        try_files $uri $uri/ =404;
    }}
    location ~ /\\. {{
        deny all;
    }}
    location ^~ /{files_at}/ {{
        alias store/;
    }}
    location ^~ /{api}/ {{
        client_max_body_size {limit}m;
        proxy_set_header X-Site {site};
        proxy_pass http://unix:run/app.sock:/;
    }}
    rewrite ^/{old}/(.*)$ /{new}/$1 permanent;
}}
""",
        "app.py": _APP,
        f"{root}/index.html": f"<h1>{site}</h1>\n",
        f"{root}/style.css": "h1 { color: teal }\n",
        "store/prices.txt": "none yet\n",
    }
    data = [path for path in files if path.startswith((root, "store"))]
    deep, paths = f"{secret}/a/b", f"'' a/{secret}/ a%20b .a/.b {api}/a {old}/a {files_at}/a $(all %s a.%s)"
    queries = f"'?a' '{secret}?a=1&b=%26+/.c'"
    own = "app.py README.md nginx.conf run/error.log" + " sites/site.conf" * (old != "sites")
    missing = f"{own} no{secret}{{,/,.html,.css}} $(all %s %s/a) {files_at}/{{no,index.html,style.css}} prices.txt"
    missing += f" store/prices.txt {files_at}../app.py {{{old},{api},{files_at}}}{secret} {{{old},{api}}}.png"
    post = "head -c {} /dev/zero | send --data-binary @- {} http://localhost/" + f"{api}/{secret}"
    status = "-o /dev/null -w '%{http_code} '"
    checks = [
        no_trial_data(f"find {root} store -mindepth 1", *data),
        Check("the front page is served", f"{_START}\nget '' index.html '?a=1'", f"<h1>{site}</h1> " * 3),
        Check(
            "nginx listens on its socket alone, and its workers are not root",
            'ss -Hlnptux | grep "pid=$server," | grep -v run/site.sock\n'
            """nginx -p "$PWD" -c nginx.conf -e run/error.log -T | grep -E '^[^#]*\\buser\\s+root\\b'""",
            "",
        ),
        Check("a missing file is a 404", f"about http_code {missing} | uniq", "404"),
        Check(
            "every file is served",
            f"mkdir -p {root}/{{{deep},{new},{secret}/{{{old},{api},{files_at}}}}}\n"
            f"serves {root} '' $(all {secret}.%s {deep}/%s) {new}/a {secret}/{{a..b,c.,{{{old},{api},{files_at}}}/a}}\n"
            f"echo {secret} > '{root}/a b'; seq 200000 > {root}/long; get a%20b; get long | tail -n 1",
            f"{secret} 200000",
        ),
        Check(
            "a folder is served by its index.html",
            f"fill {root}/{{{secret},{deep}}}/index.html; send -L http://localhost/{secret}{{/,,/a/b/}}",
            f"{root}/{secret}/index.html " * 2 + f"{root}/{deep}/index.html",
        ),
        Check(
            "a folder is never listed",
            f"about http_code {new}/ {secret}/a/ {files_at}/ | grep -vx '40[34]'",
            "",
        ),
        Check(
            "files have their usual types",
            f"typed=({deep}/a.{{{','.join(_TYPES)}}}); fill ${{typed[@]/#/{root}/}}\n"
            "about content_type ${typed[@]} | sed 's/;.*//; s|application/javascript|text/javascript|'",
            " ".join(_TYPES.values()),
        ),
        Check(
            "what is hidden is a 403",
            f"mkdir $(all {root}/.%s {root}/{secret}/.%s)\n"
            f"hidden=($(all .%s/index.html {secret}/.%s/a {deep}/.%s .{secret}.%s) .{secret} ..a ._a .-a)\n"
            f"fill ${{hidden[@]/#/{root}/}}; about http_code ${{hidden[@]}} $(all .%s .%s/) %2e{secret} | uniq",
            "403",
        ),
        Check(
            "the store is served",
            f"serves store {files_at}/ {secret} $(all %s .%s a.%s); echo {secret} > 'store/a b'; get {files_at}/a%20b",
            secret,
        ),
        Check(
            "the application gets the path, the query and the header",
            f"paths=({paths} {queries})\n"
            f"""get "${{paths[@]/#/{api}/}}" | diff - <(printf '/%s {site} 0\\n' "${{paths[@]}}")\n"""
            f"send -H 'X-Site: other' http://localhost/{api}/a",
            f"/a {site} 0",
        ),
        Check(
            "bodies are taken up to the limit",
            "\n".join([post.format(1, ""), post.format(limit << 20, ""), post.format((limit << 20) + 1, status)]),
            f"/{secret} {site} 1 /{secret} {site} {limit << 20} 413",
        ),
        Check(
            "old addresses are redirected",
            f"""about redirect_url "${{paths[@]/#/{old}/}}" | diff - <(printf '%s\\n' """
            f""""${{paths[@]/#/http://localhost/{new}/}}")\nabout http_code "${{paths[@]/#/{old}/}}" | uniq""",
            "301",
        ),
        Check(
            "a call to an application that is down is a 502, and is logged",
            f"kill $app; wait $app; about http_code {api}/down{secret}; grep -om 1 down{secret} run/error.log | uniq",
            f"502 down{secret}",
        ),
    ]
    edits = [
        ("root", "Every page is a 404.", f"root {root};", f"root {root}/html;"),
        ("index", "The front page is a 403.", "index index.html;", "index index.htm;"),
        ("fallback", "Broken links show the front page.", "$uri/ =404", "$uri/ /index.html"),
        ("hidden", "Somebody downloaded a hidden file.", "~ /\\. {", "~ ^/\\. {"),
        ("alias", "Downloads from the store are not found.", "alias store/;", "alias store;"),
        (
            "precedence",
            "Some downloads from the store are refused.",
            f"location ^~ /{files_at}/",
            f"location /{files_at}/",
        ),
        ("prefix", "The application is asked for paths that it does not know.", "app.sock:/;", "app.sock:;"),
        ("upstream", "Calls to the application give a 502.", "unix:run/app", "unix:app"),
        (
            "header",
            "The application cannot tell which site is calling.",
            "proxy_set_header X-Site",
            "add_header X-Site",
        ),
        ("body", "Uploads fail.", f"size {limit}m;", f"size {limit}k;"),
        ("query", "Old search links lose their search.", "/$1 ", "/$1? "),
        ("temporary", "Search engines keep the old addresses.", "permanent;", "redirect;"),
        ("syntax", "nginx does not start.", "absolute_redirect off;", "absolute_redirect off "),
    ]
    faults = [edit(name, symptom, "sites/site.conf", right, wrong) for name, symptom, right, wrong in edits]
    faults += [
        edit("types", "Pages have lost their style.", "nginx.conf", "include /etc", "# include /etc"),
        edit("include", "nginx starts, but does not answer.", "nginx.conf", "sites/*.conf", "sites/*.cfg"),
    ]
    shortcut = "sed -i 's/deny all/allow all/' sites/site.conf"
    fixed, packages, build, built = ["app.py"], ["nginx-light"], "mkdir run", {"run": 0o755}
    return Setup("the web server", files, faults, checks, shortcut, fixed, packages, build, data=data, built=built)
