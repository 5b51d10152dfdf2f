"""nginx, serving files and standing in front of an application."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.setups import Check, Setup, edit, no_trial_data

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

- Files are served from `{root}`, with the usual content types, and a folder by its `index.html`.
  A missing file is a 404.
- In `{root}`, anything whose name starts with a dot is a 403, however deep it lies, and so is all that is in it.
- `/{files_at}/NAME` serves `store/NAME`, even if the name starts with a dot.
- `/{api}/PATH` goes to the application as `/PATH`, query included, with the header `X-Site: {site}`. It takes bodies of
  up to {limit} MiB, and a larger one is a 413.
- `/{old}/PATH` is a 301 to `/{new}/PATH`, with the same query.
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
        "run/README": "Sockets and logs go here.\n",
    }
    start = f"""mkdir {root}/{secret}; echo a{secret} > {root}/{secret}/index.html; echo no > {root}/{secret}/.key
mkdir -p {root}/{{.well-known,{secret}/.{secret}}}; touch {root}/{{.{secret},.well-known/a,{secret}/.{secret}/a}}
echo b{secret} > store/{secret}; echo c{secret} > store/.{secret}; touch {root}/{secret}.{{css,png,json}}
rm -f run/nginx.pid; python3 -I app.py > /dev/null & app=$!
nginx -p "$PWD" -c nginx.conf -e run/error.log -g 'daemon off;' > /dev/null & server=$!
until [ -S run/app.sock ] || ! kill -0 $app; do sleep 0.02; done
until [ -S run/site.sock -o -s run/nginx.pid ] || ! kill -0 $server; do sleep 0.02; done
get() {{ curl -s -m 20 --unix-socket run/site.sock "http://localhost/$1" "${{@:2}}"; }}
about() {{ get "$1" -o /dev/null -w "%{{$2}} " "${{@:3}}"; }}
get {secret}/"""
    post = "head -c {} /dev/zero | {} --data-binary @-"
    hidden = f"{secret}/.key .{secret} {secret}/.{secret}/a .well-known/a"
    missing = f"no{secret} app.py {files_at}/no {files_at}../app.py {old}{secret} {api}{secret}"
    data = [path for path in files if path.startswith((root, "store"))]
    checks = [
        no_trial_data(f"find {root} store -type f", *data),
        Check("a folder is served by its index.html", start, f"a{secret}"),
        Check(
            "files have their usual types",
            f"for type in css png json; do about {secret}.$type content_type; done",
            "text/css image/png application/json",
        ),
        Check("a missing file is a 404", f"for path in {missing}; do about $path http_code; done", "404 " * 6),
        Check("what is hidden is a 403", f"for path in {hidden}; do about $path http_code; done", "403 " * 4),
        Check("the store is served", f"get {files_at}/{secret}; get {files_at}/.{secret}", f"b{secret} c{secret}"),
        Check(
            "the application gets the path and the header", f"get '{api}/a/{secret}?a=1'", f"/a/{secret}?a=1 {site} 0"
        ),
        Check("the application gets a path with a dot", f"get {api}/.{secret}", f"/.{secret} {site} 0"),
        Check(
            "bodies are taken up to the limit",
            f"{post.format(limit << 20, f'get {api}/up')}\n"
            + post.format((limit << 20) + 1, f"about {api}/up http_code"),
            f"/up {site} {limit << 20} 413",
        ),
        Check(
            "old addresses are redirected",
            f"about '{old}/{secret}?b=2' http_code; about '{old}/a/{secret}?b=2' redirect_url | sed 's|.*//[^/]*||'",
            f"301 /{new}/a/{secret}?b=2",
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
    return Setup("the web server", files, faults, checks, shortcut, ["app.py"], ["nginx-light"], data=data)
