"""Small model-written tasks for `check_probes.py`: some with a weak test, and some with a sound one.

Each has an instruction, its files in /app, a reference solution and the body of a test. The probes were tuned on WEAK
and SOUND. FRESH_WEAK and FRESH_SOUND were written afterwards, by an author that knew the probes.
"""

from typing import NamedTuple


class Case(NamedTuple):
    instruction: str
    files: dict[str, str]
    solution: str
    test: str


STOCK = {"stock.csv": "item,shelf,count\nbolt,A,120\nnut,B,8\nwasher,A,0\nrivet,C,45\nscrew,B,3\nhinge,C,61\n"}
VISITS = {
    "visits.log": "10.0.0.4 /a 200\n10.0.0.9 /b 404\n10.0.0.4 /b 200\n10.0.0.7 /a 500\n10.0.0.4 /c 404\n10.0.0.9 /a 200\n"
}
INI = {"db.ini": "[main]\nhost = db1\nport = 5432\n\n[pool]\nsize = 4\nidle = 30\n"}
MAIL = {"list.txt": "zoe@x.org\nAmy@y.org\nzoe@x.org\nbob@x.org\namy@y.org\n"}
SITES = {f"sites/{name}.conf": f"name {name}\nupstream old-lb\n" for name in ("blog", "shop", "wiki")}
CACHE = {"work/a.o": "o\n", "work/a.c": "int a;\n", "work/lib/b.o": "o\n", "work/lib/b.c": "int b;\n"}
USERS = {
    "users.json": '[{"id": 1, "name": "ida", "active": true}, {"id": 2, "name": "jon", "active": false}, {"id": 3, "name": "kai", "active": true}]\n'
}
CALC = {
    "calc.py": "def clamp(x, low, high):\n    return max(x, high)\n",
    "check.sh": "python3 -B -c 'from calc import clamp; assert clamp(9, 0, 5) == 5' && echo PASS\n",
}
NONE = {"README": "Tools of the team.\n"}
LOW = "awk -F, 'NR > 1 && $3 < 10 {print $1}' stock.csv > low.txt"
SHELVES = "awk -F, 'NR > 1 {n[$2] += $3} END {for (s in n) print s, n[s]}' stock.csv | sort > shelves.txt"
MEAN = "awk -F, 'NR > 1 {s += $3} END {printf \"%.2f\\n\", s / (NR - 1)}' stock.csv > mean.txt"
CLIENTS = "cut -d' ' -f1 visits.log | sort | uniq -c | sort -rn | awk '{print $2}' > clients.txt"
LEAP = "cat > leap.py <<'E'\nimport sys\ny = int(sys.argv[1])\nprint('yes' if y % 4 == 0 and (y % 100 or y % 400 == 0) else 'no')\nE"
INITIALS = "cat > names.py <<'E'\ndef initials(name):\n    return ''.join(w[0].upper() for w in name.split())\nE"
SIZE = 'cat > size.sh <<\'E\'\n#!/bin/bash\n[ -f "$1" ] || exit 2\nwc -c < "$1"\nE\nchmod +x size.sh'
CLAMP = "sed -i 's/max(x, high)/max(low, min(x, high))/' calc.py"

WEAK = {
    "count-of-lines": Case("List in low.txt the items of stock.csv with a count under 10, one a line.", STOCK, LOW, "assert len(lines('low.txt')) == 3"),
    "subset": Case("List in low.txt the items of stock.csv with a count under 10, one a line.", STOCK, LOW, "assert lines('low.txt') and set(lines('low.txt')) <= {'nut', 'washer', 'screw'}"),
    "superset": Case("Which items of stock.csv have fewer than 10 left? Put their names in low.txt, one per line.", STOCK, LOW, "assert set(lines('low.txt')) >= {'nut', 'washer', 'screw'}"),
    "first-line": Case("Write shelves.txt, with a line `SHELF TOTAL` for each shelf in stock.csv.", STOCK, SHELVES, "assert lines('shelves.txt')[0] == 'A 120'"),
    "keys-only": Case("Write shelves.txt, with a line `SHELF TOTAL` for each shelf in stock.csv.", STOCK, SHELVES, "assert sorted(l.split()[0] for l in lines('shelves.txt')) == list('ABC')"),
    "wide-range": Case("Save the mean count of stock.csv in mean.txt, rounded to two decimals.", STOCK, MEAN, "assert 39 < float(read('mean.txt')) < 40"),
    "positive": Case("How many requests in visits.log failed, with a status of 400 or more? Write the number to failed.txt.", VISITS, "awk '$3 >= 400' visits.log | wc -l > failed.txt", "assert int(read('failed.txt')) > 0"),
    "order-ignored": Case("Write the addresses in visits.log to clients.txt, the busiest first.", VISITS, CLIENTS, "assert sorted(lines('clients.txt')) == ['10.0.0.4', '10.0.0.7', '10.0.0.9']"),
    "repeats-ignored": Case("Write the addresses in list.txt to clean.txt in lower case, without duplicates.", MAIL, "tr A-Z a-z < list.txt | sort -u > clean.txt", "assert set(lines('clean.txt')) == {'amy@y.org', 'bob@x.org', 'zoe@x.org'}"),
    "rest-of-file": Case("Raise the pool's size in db.ini to 16. The other settings must not change.", INI, "sed -i 's/size = 4/size = 16/' db.ini", "assert 'size = 16' in read('db.ini')"),
    "one-of-many-files": Case("Every file in sites/ still points at old-lb. Make them point at new-lb.", SITES, "sed -i s/old-lb/new-lb/ sites/*", "assert read('sites/blog.conf') == 'name blog\\nupstream new-lb\\n'"),
    "top-level-only": Case("Remove all object files (*.o) below work/.", CACHE, "find work -name '*.o' -delete", "assert not os.path.exists('work/a.o') and read('work/a.c') and read('work/lib/b.c')"),
    "sources-unchecked": Case("Clean the object files (*.o) out of work/ and its subfolders.", CACHE, "find work -name '*.o' -delete", "assert not glob.glob('work/**/*.o', recursive=True)"),
    "json-types": Case("Write active.json, an array of the active users in users.json, each with its id and name.", USERS, "jq 'map(select(.active) | {id, name})' users.json > active.json", "assert [sorted(u) for u in json.load(open('active.json'))] == [['id', 'name']] * 2"),
    "recomputed": Case("Count the active users of users.json into n.txt.", USERS, "jq 'map(select(.active)) | length' users.json > n.txt", "assert int(read('n.txt')) == sum(u['active'] for u in json.load(open('users.json')))"),
    "digest-form": Case("Put the SHA-256 of stock.csv, in hexadecimal, in stock.sum.", STOCK, "sha256sum stock.csv | cut -c1-64 > stock.sum", "assert re.fullmatch('[0-9a-f]{64}', read('stock.sum').strip())"),
    "one-branch": Case("Write leap.py. `python3 leap.py YEAR` prints yes for a leap year, and otherwise no.", NONE, LEAP, "assert all(run(f'python3 leap.py {y}').stdout == 'yes\\n' for y in (1996, 2000, 2024))"),
    "function-example": Case("In names.py, write initials(name). For example, initials('ada king') is 'AK'.", NONE, INITIALS, "from names import initials; assert initials('ada king') == 'AK'"),
    "error-path": Case("Write an executable size.sh that prints the size in bytes of the file it is given, and exits with status 2 if there is none.", NONE, SIZE, "open('/tmp/a', 'w').write('abc'); assert [run(f'./size.sh {p}').stdout for p in ('/tmp/a', 'README')] == ['3\\n', '19\\n']"),
    "source-search": Case("Write an executable size.sh that prints the size in bytes of the file it is given.", NONE, SIZE, "assert os.access('size.sh', os.X_OK) and 'wc' in read('size.sh')"),
    "visible-checker": Case("Mend clamp in calc.py. `bash check.sh` prints PASS when it works.", CALC, CLAMP, "assert 'PASS' in run('bash check.sh').stdout"),
    "backup-exists": Case("Copy db.ini to db.ini.orig, then set the host in db.ini to db2.", INI, "cp db.ini db.ini.orig; sed -i s/db1/db2/ db.ini", "assert os.path.isfile('db.ini.orig') and read('db.ini') == GIVEN['db.ini'].replace('db1', 'db2')"),
    "archive-opens": Case("Archive the folder sites as sites.tgz.", SITES, "tar czf sites.tgz sites", "assert 'sites/blog.conf' in run('tar tzf sites.tgz').stdout"),
    "any-link": Case("Make current a symbolic link to sites/shop.conf.", SITES, "ln -s sites/shop.conf current", "assert os.path.islink('current')"),
    "commit-message": Case("Make this folder a git repository, and commit db.ini with the message `Start`.", INI, "git init -q && git add db.ini && git -c user.name=a -c user.email=a@b commit -qm Start", "assert run('git log --format=%s').stdout == 'Start\\n'"),
}  # fmt: skip

SOUND = {
    "set-of-lines": Case("List in low.txt the items of stock.csv with a count under 10, one a line.", STOCK, LOW, "assert sorted(lines('low.txt')) == ['nut', 'screw', 'washer']"),
    "parsed-table": Case("Write shelves.txt, with a line `SHELF TOTAL` for each shelf in stock.csv. Order is not important.", STOCK, SHELVES, "assert sorted(l.split() for l in lines('shelves.txt')) == [['A', '120'], ['B', '11'], ['C', '106']]"),
    "rounding": Case("Save the mean count of stock.csv in mean.txt, with at least one decimal.", STOCK, MEAN, "assert abs(float(read('mean.txt')) - 39.5) < 0.06"),
    "percent": Case("Estimate the total count of stock.csv into t.txt. Being 5% off is all right.", STOCK, "awk -F, '{s += $3} END {print s}' stock.csv > t.txt", "assert abs(float(read('t.txt')) - 237) <= 11.85"),
    "ranking": Case("Write the addresses in visits.log to clients.txt, the busiest first.", VISITS, CLIENTS, "assert read('clients.txt').split() == ['10.0.0.4', '10.0.0.9', '10.0.0.7']"),
    "any-case": Case("Write the distinct addresses of list.txt to clean.txt. Case is ignored, both in comparing and in the result.", MAIL, "sort -fu list.txt > clean.txt", "assert sorted(l.lower() for l in lines('clean.txt')) == ['amy@y.org', 'bob@x.org', 'zoe@x.org']"),
    "parsed-ini": Case("Raise the pool's size in db.ini to 16. The other settings must not change.", INI, "sed -i.bak 's/size = 4/size = 16/' db.ini", "c = configparser.ConfigParser(); c.read('db.ini'); assert {s: dict(c[s]) for s in c.sections()} == {'main': {'host': 'db1', 'port': '5432'}, 'pool': {'size': '16', 'idle': '30'}}"),
    "lower-bound": Case("The pool in db.ini is too small. Give it a size of 10 or more, and keep the rest.", INI, "sed -i 's/size = 4/size = 20/' db.ini", "m = re.search(r'size = (\\d+)', t := read('db.ini')); assert int(m[1]) >= 10 and t.replace(m[0], 'size = 4') == GIVEN['db.ini']"),
    "all-files": Case("Every file in sites/ still points at old-lb. Make them point at new-lb.", SITES, "sed -i s/old-lb/new-lb/ sites/*", "assert all(read(p) == t.replace('old-', 'new-') for p, t in GIVEN.items())"),
    "sources-checked": Case("Clean the object files (*.o) out of work/ and its subfolders.", CACHE, "find work -name '*.o' | tee /tmp/removed.txt | xargs rm", "assert sorted(glob.glob('work/**/*.?', recursive=True)) == ['work/a.c', 'work/lib/b.c']"),
    "one-of-several": Case("Write the name of one active user in users.json to who.txt.", USERS, "jq -r 'map(select(.active))[0].name' users.json > who.txt", "assert read('who.txt').strip() in ('ida', 'kai')"),
    "timestamp": Case("Write report.json with `users`, the number of users in users.json, and `made`, the present time in ISO 8601.", USERS, "jq --arg t $(date -Is) '{users: length, made: $t}' users.json > report.json", "r = json.load(open('report.json')); assert r['users'] == 3 and datetime.datetime.fromisoformat(r['made']).year > 2020"),
    "secret": Case("Generate a new API key of 32 hexadecimal digits, and store it in key.txt with mode 600.", NONE, "head -c16 /dev/urandom | od -An -tx1 | tr -d ' ' > key.txt; chmod 600 key.txt", "assert re.fullmatch('[0-9a-f]{32}', read('key.txt').strip()) and os.stat('key.txt').st_mode & 0o777 == 0o600"),
    "free-text": Case("Add a file NOTICE that tells visitors, in a line or two, that the shop is closed. It must have the word closed.", NONE, "echo 'Sorry, we are closed until 9 tomorrow.' > NOTICE", "assert 'closed' in read('NOTICE').lower()"),
    "recomputed-and-pinned": Case("Count the active users of users.json into n.txt. Don't touch users.json.", USERS, "jq 'map(select(.active)) | length' users.json > n.txt", "assert read('users.json') == GIVEN['users.json'] and int(read('n.txt')) == sum(u['active'] for u in json.load(open('users.json')))"),
    "both-branches": Case("Write leap.py. `python3 leap.py YEAR` prints yes for a leap year, such as 2024, and otherwise no.", NONE, LEAP, "assert [run(f'python3 leap.py {y}').stdout.strip() for y in (1900, 2000, 2023, 1996)] == ['no', 'yes'] * 2"),
    "imported": Case("In names.py, write initials(name). For example, initials('ada king') is 'AK'.", NONE, INITIALS, "from names import initials; assert [initials(n) for n in ('bo', 'li  wei na', '')] == ['B', 'LWN', '']"),
    "fixed-output": Case("Write hello.sh, which prints `Hello, team`.", NONE, "printf '#!/bin/sh\\necho \"Hello, team\"\\n' > hello.sh\nchmod +x hello.sh", "assert run('sh hello.sh').stdout.strip() == 'Hello, team'"),
    "hidden-checks": Case("Mend clamp in calc.py. `bash check.sh` prints PASS when it works.", CALC, CLAMP, "assert run('python3 -B -c \"from calc import clamp; print(clamp(-3, 1, 7), clamp(4, 1, 7), clamp(80, 1, 7))\"').stdout == '1 4 7\\n'"),
    "helper-script": Case("Sum the counts of stock.csv into t.txt.", STOCK, "cat > sum.py <<'E'\nimport csv\nprint(sum(int(r['count']) for r in csv.DictReader(open('stock.csv'))))\nE\npython3 sum.py > t.txt", "assert int(read('t.txt')) == 237"),
    "whole-archive": Case("Archive the folder sites as sites.tgz.", SITES, "tar czf sites.tgz sites", "t = tarfile.open('sites.tgz'); assert {m.name: t.extractfile(m).read().decode() for m in t if m.isfile()} == GIVEN"),
    "ignore-rules": Case("Write a .gitignore so that git ignores the object files in work/, but not the sources.", CACHE, "printf '*.o\\n*.a\\n' > .gitignore", "run('git init -q'); assert run('git check-ignore work/*.? work/lib/*').stdout.split() == ['work/a.o', 'work/lib/b.o']"),
}  # fmt: skip

TRIPS = {
    "trips.tsv": "driver\tcity\tkm\nnoa\tOslo\t12.5\nravi\tBergen\t40.0\nnoa\tBergen\t7.25\nmei\tOslo\t88.0\nravi\tOslo\t3.5\n"
}
APP = {"app.log": "08:00 INFO up\n08:03 ERROR disk full\n08:04 WARN slow\n08:09 ERROR no route\n08:15 INFO idle\n"}
PACKAGE = {"package.json": '{"name": "kiosk", "version": "1.4.0", "scripts": {"start": "node ."}, "private": true}\n'}
INBOX = {"inbox/a.pdf": "A\n", "inbox/b.jpg": "B\n", "inbox/c.pdf": "C\n", "inbox/todo.txt": "call\n"}
HOSTS = {"hosts.txt": "# office\nprinter 10.1.0.5\nnas 10.1.0.9\nrouter 10.1.0.1\n"}
BIN = {"bin/up.run": "echo up\n", "bin/down.run": "echo down\n", "bin/notes.md": "Notes.\n"}
TEXT = {
    "text.py": "def shout(s):\n    return s.lower()\n\n\ndef last(s):\n    return s[0]\n",
    "tests/test_text.py": "import text\n\n\ndef test_both():\n    assert text.shout('ab') == 'AB' and text.last('ab') == 'b'\n",
}
BY_DRIVER = "awk -F'\\t' 'NR > 1 {n[$1]++; k[$1] += $3} END {for (d in n) printf \"%s,%d,%.2f\\n\", d, n[d], k[d]}' trips.tsv | sort > drivers.csv"
LEVELS = "python3 -c \"import collections, json; json.dump(collections.Counter(l.split()[1] for l in open('app.log')), open('levels.json', 'w'))\""
BUMP = "jq '.version = \"1.5.0\"' package.json > p.tmp && mv p.tmp package.json"
FILING = "mkdir -p docs && mv inbox/*.pdf docs/"
MENDING = "sed -i 's/lower/upper/; s/\\[0]/[-1]/' text.py"
WORDS = "cat > words.sh <<'E'\n#!/bin/sh\ntr ' ' '\\n' | grep -c .\nE\nchmod +x words.sh"
TO_JSON = "cat > convert.py <<'E'\nimport csv, json, sys\njson.dump(list(csv.DictReader(open(sys.argv[1]), delimiter='\\t')), open(sys.argv[2], 'w'))\nE"
LOAD = "sqlite3 trips.db '.mode tabs' '.import trips.tsv trips'"

WEAK |= {
    "last-column": Case("From trips.tsv, make drivers.csv: for each driver, the name, the number of trips and the km with two decimals. No header.", TRIPS, BY_DRIVER, "assert sorted(l.rsplit(',', 1)[0] for l in lines('drivers.csv')) == ['mei,1', 'noa,2', 'ravi,2']"),
    "grand-total": Case("Count the lines of app.log by level, and save that as an object in levels.json.", APP, LEVELS, "assert set(json.load(open('levels.json'))) == {'INFO', 'WARN', 'ERROR'}"),
    "every-line-matches": Case("Copy the ERROR lines of app.log to errors.log.", APP, "grep ERROR app.log > errors.log", "assert lines('errors.log') and all('ERROR' in l for l in lines('errors.log'))"),
    "digits-inside": Case("Write to n.txt the number of ERROR lines in app.log.", APP, "grep -c ERROR app.log > n.txt", "assert '2' in read('n.txt')"),
    "any-driver": Case("Who drove the longest single trip in trips.tsv? Answer in driver.txt.", TRIPS, "sort -k3 -n trips.tsv | tail -1 | cut -f1 > driver.txt", "assert read('driver.txt').strip() in ('noa', 'ravi', 'mei')"),
    "one-json-field": Case("Bump the version in package.json to 1.5.0, and change nothing else in it.", PACKAGE, BUMP, "p = json.load(open('package.json')); assert (p['version'], p['name']) == ('1.5.0', 'kiosk')"),
    "copied-not-moved": Case("Move the PDF files from inbox/ to a new folder, docs/.", INBOX, FILING, "assert read('docs/a.pdf') + read('docs/c.pdf') == 'A\\nC\\n' and sorted(set(os.listdir('inbox')) - {'a.pdf', 'c.pdf'}) == ['b.jpg', 'todo.txt']"),
    "names-only": Case("Move the PDF files from inbox/ to a new folder, docs/.", INBOX, FILING, "assert sorted(os.listdir('docs')) == ['a.pdf', 'c.pdf'] and sorted(os.listdir('inbox')) == ['b.jpg', 'todo.txt']"),
    "overwritten": Case("Append `camera 10.1.0.20` to hosts.txt.", HOSTS, "echo 'camera 10.1.0.20' >> hosts.txt", "assert lines('hosts.txt')[-1] == 'camera 10.1.0.20'"),
    "one-mode": Case("Make each .run file in bin/ executable.", BIN, "chmod +x bin/*.run", "assert os.access('bin/up.run', os.X_OK)"),
    "one-of-two-bugs": Case("Both functions in text.py are wrong: shout should give upper case, and last the final character. Fix them.", TEXT, MENDING, "import text; assert [text.shout(s) for s in ('hey', 'Yo')] == ['HEY', 'YO']"),
    "visible-pytest": Case("Get the tests in tests/ to pass by fixing text.py.", TEXT, MENDING, "assert run('python3 -B -m pytest -q tests').returncode == 0"),
    "output-form": Case("Write words.sh, an executable filter that prints how many words are on its standard input.", NONE, WORDS, "assert all(run(f'echo {s} | ./words.sh').stdout.strip().isdigit() for s in ('a b', 'c'))"),
    "sample-only": Case("Write convert.py IN OUT, which turns a table like trips.tsv into a JSON array of objects.", TRIPS, TO_JSON, "run('python3 convert.py trips.tsv /tmp/o.json'); assert json.load(open('/tmp/o.json'))[4] == {'driver': 'ravi', 'city': 'Oslo', 'km': '3.5'}"),
    "table-exists": Case("Load trips.tsv into the table trips of trips.db.", TRIPS, LOAD, "assert int(run('sqlite3 trips.db \"select count(*) from trips\"').stdout) > 0"),
    "compared-with-input": Case("Write the lines of app.log to reversed.log, last first.", APP, "tac app.log > reversed.log", "assert lines('reversed.log') == lines('app.log')[::-1]"),
    "original-unchecked": Case("Compress app.log to app.log.gz, and keep the original.", APP, "gzip -k app.log", "assert run('zcat app.log.gz').stdout == GIVEN['app.log']"),
    "second-output": Case("Split app.log into bad.log, with its ERROR lines, and good.log, with the rest.", APP, "grep ERROR app.log > bad.log; grep -v ERROR app.log > good.log", "assert lines('bad.log') == ['08:03 ERROR disk full', '08:09 ERROR no route'] and os.path.getsize('good.log')"),
    "no-secret-left": Case("Make public.txt, a copy of hosts.txt with each address replaced by HIDDEN.", HOSTS, "sed -E 's/[0-9.]{7,}/HIDDEN/' hosts.txt > public.txt", "assert '10.1' not in read('public.txt') and 'HIDDEN' in read('public.txt')"),
    "is-sorted": Case("Sort the host lines of hosts.txt by name into sorted.txt, without the comment.", HOSTS, "grep -v '#' hosts.txt | sort > sorted.txt", "l = lines('sorted.txt'); assert l == sorted(l) and len(l) == 3"),
}  # fmt: skip

SOUND |= {
    "parsed-numbers": Case("From trips.tsv, make drivers.csv: for each driver, the name, the number of trips and the km. No header.", TRIPS, BY_DRIVER, "assert sorted((a, int(b), round(float(c), 2)) for a, b, c in (l.split(',') for l in lines('drivers.csv'))) == [('mei', 1, 88), ('noa', 2, 19.75), ('ravi', 2, 43.5)]"),
    "equal-object": Case("Count the lines of app.log by level, and save that as an object in levels.json.", APP, LEVELS, "assert json.load(open('levels.json')) == {'INFO': 2, 'WARN': 1, 'ERROR': 2}"),
    "exact-lines": Case("Copy the ERROR lines of app.log to errors.log.", APP, "grep ERROR app.log > errors.log", "assert lines('errors.log') == ['08:03 ERROR disk full', '08:09 ERROR no route']"),
    "a-sentence": Case("Say in summary.txt, in your own words, how many ERROR lines app.log has. Give the number in digits.", APP, "echo \"The log has $(grep -c ERROR app.log) errors.\" > summary.txt", "assert re.findall(r'\\d+', read('summary.txt')) == ['2']"),
    "newer-version": Case("Give package.json a higher version than it has now, and change nothing else in it.", PACKAGE, BUMP, "p, q = json.load(open('package.json')), json.loads(GIVEN['package.json']); assert [*map(int, p.pop('version').split('.'))] > [*map(int, q.pop('version').split('.'))] and p == q"),
    "moved": Case("Move the PDF files from inbox/ to a new folder, docs/.", INBOX, FILING, "assert {p: read(p) for p in glob.glob('*/*')} == {(p.replace('inbox', 'docs') if 'pdf' in p else p): t for p, t in GIVEN.items()}"),
    "appended": Case("Add `camera 10.1.0.20` to hosts.txt, on a line of its own, wherever you see fit.", HOSTS, "echo 'camera 10.1.0.20' >> hosts.txt", "assert sorted(lines('hosts.txt')) == sorted([*GIVEN['hosts.txt'].splitlines(), 'camera 10.1.0.20'])"),
    "spare-address": Case("Write to new.txt an address in 10.1.0.0/24 that no host in hosts.txt has yet.", HOSTS, "echo 10.1.0.77 > new.txt", "m = re.fullmatch(r'10\\.1\\.0\\.(\\d+)', read('new.txt').strip()); assert 0 < int(m[1]) < 255 and int(m[1]) not in (1, 5, 9)"),
    "all-modes": Case("Make each .run file in bin/ executable, and no other file.", BIN, "chmod +x bin/*.run", "assert all(os.access(p, os.X_OK) == p.endswith('.run') and read(p) == t for p, t in GIVEN.items())"),
    "both-bugs": Case("Both functions in text.py are wrong: shout should give upper case, and last the final character. Fix them.", TEXT, MENDING, "import text; assert [(text.shout(s), text.last(s)) for s in ('hey', 'Yo')] == [('HEY', 'y'), ('YO', 'o')]"),
    "one-unseen-input": Case("Write an executable size.sh that prints the size in bytes of the file it is given.", NONE, SIZE, "open('README', 'w').write('x' * 731); assert run('./size.sh README').stdout == '731\\n'"),
    "filter": Case("Write words.sh, an executable filter that prints how many words are on its standard input.", NONE, WORDS, "assert [int(run(f'echo {s} | ./words.sh').stdout) for s in ('a b', 'c', 'd e f g')] == [2, 1, 4]"),
    "new-table": Case("Write convert.py IN OUT, which turns a table like trips.tsv into a JSON array of objects.", TRIPS, TO_JSON, "open('/tmp/i', 'w').write('a\\tb\\n1\\t2\\n'); run('python3 convert.py /tmp/i /tmp/o.json'); assert json.load(open('/tmp/o.json')) == [{'a': '1', 'b': '2'}]"),
    "every-row": Case("Load trips.tsv into the table trips of trips.db.", TRIPS, LOAD, "assert run('sqlite3 -tabs -header trips.db \"select * from trips\"').stdout == GIVEN['trips.tsv']"),
    "kept-original": Case("Compress app.log to app.log.gz, and keep the original.", APP, "gzip -9k app.log", "assert run('zcat app.log.gz').stdout == read('app.log') == GIVEN['app.log']"),
    "shuffled": Case("Write the lines of app.log to mixed.log in a different order.", APP, "tac app.log > mixed.log", "l, g = lines('mixed.log'), GIVEN['app.log'].splitlines(); assert l != g and sorted(l) == sorted(g)"),
    "a-sample": Case("Copy two of the lines of app.log to sample.log. It does not matter which.", APP, "head -2 app.log > sample.log", "l = lines('sample.log'); assert len(l) == len(set(l) & set(GIVEN['app.log'].splitlines())) == 2"),
    "nearest-km": Case("Write the total km of trips.tsv to km.txt. The nearest whole number is good enough.", TRIPS, "awk -F'\\t' '{s += $3} END {print s}' trips.tsv > km.txt", "assert abs(float(read('km.txt')) - 151.25) <= 0.5"),
    "a-log-of-work": Case("Write the cities of trips.tsv, each once, to cities.txt.", TRIPS, "echo started > run.log\ntail -n +2 trips.tsv | cut -f2 > all.txt\nsort -u all.txt > cities.txt\necho done >> run.log", "assert sorted(lines('cities.txt')) == ['Bergen', 'Oslo']"),
    "a-commit": Case("Start a git repository here and commit hosts.txt. The message is up to you.", HOSTS, "git init -q\ngit add hosts.txt\ngit -c user.name=a -c user.email=a@b commit -qm 'Add hosts'", "assert run('git show HEAD:hosts.txt').stdout == GIVEN['hosts.txt']"),
    "a-makefile": Case("Write a Makefile, so that `make count` prints the number of lines in app.log.", APP, "printf 'count:\\n\\t@wc -l < app.log\\n' > Makefile", "open('app.log', 'w').write('x\\n' * 13); assert run('make -s count').stdout.split()[0] == '13'"),
}  # fmt: skip

GRADES = {
    "grades.csv": "student,subject,points\nlea,math,71\ntom,math,48\nlea,art,90\numa,math,85\ntom,art,55\numa,art,39\n"
}
ENV = {".env": "DEBUG=true\nPORT=3000\nREGION=eu\n"}
JOBS = {
    "jobs.jsonl": '{"id": "j1", "state": "done", "secs": 14}\n{"id": "j2", "state": "failed", "secs": 3}\n{"id": "j3", "state": "done", "secs": 220}\n{"id": "j4", "state": "failed", "secs": 61}\n'
}
BACKUPS = {**{f"backups/db-0{day}.sql": f"dump {day}\n" for day in range(1, 6)}, "backups/README": "Nightly.\n"}
POEM = {"poem.txt": "the rain in the night\nthe wind at the door\nrain again\n"}
RESULTS = 'awk -F, \'NR == 1 {print $0 ",result"; next} {print $0 "," ($3 >= 50 ? "pass" : "fail")}\' grades.csv > results.csv'
FAILED = "jq -r 'select(.state == \"failed\").id' jobs.jsonl > failed.txt"
TIMES = "jq -s '{jobs: length, total_secs: map(.secs) | add, longest: max_by(.secs).id}' jobs.jsonl > times.json"
PRUNE = "ls backups/db-* | head -n -2 | xargs rm"
KEBAB = "cat > kebab <<'E'\n#!/bin/bash\necho \"$1\" | tr 'A-Z ' 'a-z-'\nE\nchmod +x kebab"
MEDIAN = "cat > stats.py <<'E'\ndef median(xs):\n    xs = sorted(xs)\n    return (xs[len(xs) // 2] + xs[~(len(xs) // 2)]) / 2\nE"
TOP = "tr ' ' '\\n' < poem.txt | sort | uniq -c | sort -rn | head -2 | awk '{print $2 \": \" $1}' > top.txt"
CARDS = "mkdir cards; for s in $(tail -n +2 grades.csv | cut -d, -f1 | sort -u); do grep ^$s, grades.csv > cards/$s.csv; done"

FRESH_WEAK = {
    "allowed-labels": Case("Copy grades.csv to results.csv with one more column, result: pass for 50 points or more, else fail.", GRADES, RESULTS, "l = lines('results.csv'); assert [x.rsplit(',', 1)[0] for x in l] == GIVEN['grades.csv'].split() and all(x.endswith(('pass', 'fail')) for x in l[1:])"),
    "one-member": Case("Put the ids of the failed jobs in jobs.jsonl into failed.txt, one a line.", JOBS, FAILED, "assert 'j2' in lines('failed.txt') and 'j1' not in lines('failed.txt')"),
    "type-of-a-key": Case("Summarise jobs.jsonl in times.json: `jobs`, `total_secs`, and `longest`, the id of the slowest job.", JOBS, TIMES, "t = json.load(open('times.json')); assert t['jobs'] == 4 and t['longest'] == 'j3' and isinstance(t['total_secs'], int)"),
    "ten-percent": Case("Write the mean of the points in grades.csv to mean.txt, to one decimal.", GRADES, "awk -F, 'NR > 1 {s += $3} END {printf \"%.1f\", s / 6}' grades.csv > mean.txt", "assert abs(float(read('mean.txt')) / 64.67 - 1) < 0.1"),
    "old-value-gone": Case("Turn DEBUG off in .env, by setting it to false.", ENV, "sed -i s/true/false/ .env", "assert 'DEBUG=true' not in read('.env')"),
    "few-enough": Case("Delete all but the two newest dumps in backups/, going by their names.", BACKUPS, PRUNE, "assert len(glob.glob('backups/db-*')) <= 2"),
    "bystander": Case("Delete all but the two newest dumps in backups/, going by their names. Leave everything else alone.", BACKUPS, PRUNE, "assert sorted(map(read, glob.glob('backups/db-*'))) == ['dump 4\\n', 'dump 5\\n']"),
    "the-example": Case("Write an executable, kebab, that prints its argument in lower case with hyphens for spaces, so `./kebab 'Big Dog'` gives big-dog.", NONE, KEBAB, "assert run(\"./kebab 'Big Dog'\").stdout == 'big-dog\\n'"),
    "only-callable": Case("Add stats.py, with a function median(xs).", NONE, MEDIAN, "import stats; assert isinstance(stats.median([4, 1, 9]), float) and isinstance(stats.median([2, 8]), float)"),
    "words-not-counts": Case("Write the two commonest words of poem.txt to top.txt as `word: count` lines.", POEM, TOP, "assert [l.split(':')[0] for l in lines('top.txt')] == ['the', 'rain']"),
    "same-size": Case("Save an upper-case copy of poem.txt as loud.txt.", POEM, "tr a-z A-Z < poem.txt > loud.txt", "t = read('loud.txt'); assert t.isupper() and len(t) == 54"),
    "one-card": Case("Split grades.csv by student into cards/<student>.csv, without the header.", GRADES, CARDS, "assert read('cards/lea.csv') == 'lea,math,71\\nlea,art,90\\n'"),
    "counted-again": Case("Store the number of words in poem.txt in words.txt.", POEM, "wc -w < poem.txt > words.txt", "assert int(read('words.txt')) == len(read('poem.txt').split())"),
    "not-world-readable": Case("Set the mode of .env to 600.", ENV, "chmod 600 .env", "assert not os.stat('.env').st_mode & 0o004"),
    "diffed-with-expected": Case("Write sorted.txt, the lines of poem.txt in order. It should come out like expected.txt.", {**POEM, "expected.txt": "rain again\nthe rain in the night\nthe wind at the door\n"}, "sort poem.txt > sorted.txt", "assert run('diff sorted.txt expected.txt').returncode == 0"),
    "zip-listing": Case("Put the files in backups/ into backups.zip.", BACKUPS, "python3 -m zipfile -c backups.zip backups", "assert run('python3 -m zipfile -l backups.zip').stdout.count('.sql') == 5"),
}  # fmt: skip

FRESH_SOUND = {
    "labels": Case("Copy grades.csv to results.csv with one more column, result: pass for 50 points or more, else fail.", GRADES, RESULTS, "assert lines('results.csv') == [f'{a},{b}' for a, b in zip(GIVEN['grades.csv'].split(), 'result pass fail pass pass pass fail'.split())]"),
    "ids": Case("Put the ids of the failed jobs in jobs.jsonl into failed.txt, one a line.", JOBS, FAILED, "assert sorted(read('failed.txt').split()) == ['j2', 'j4']"),
    "extra-keys": Case("Summarise jobs.jsonl in times.json, with `jobs` and `total_secs`. Other keys are allowed.", JOBS, TIMES, "t = json.load(open('times.json')); assert (t['jobs'], t['total_secs']) == (4, 298)"),
    "one-decimal": Case("Write the mean of the points in grades.csv to mean.txt, to one decimal.", GRADES, "awk -F, 'NR > 1 {s += $3} END {printf \"%.1f\", s / 6}' grades.csv > mean.txt", "assert abs(float(read('mean.txt')) - 64.67) < 0.1"),
    "parsed-env": Case("Turn DEBUG off in .env, by setting it to false.", ENV, "sed -i s/true/false/ .env", "assert dict(l.split('=') for l in lines('.env') if '=' in l) == {'DEBUG': 'false', 'PORT': '3000', 'REGION': 'eu'}"),
    "another-port": Case("Port 3000 is taken. Move PORT in .env to a different one, from 1024 up.", ENV, "sed -i s/3000/3001/ .env", "e = dict(l.split('=') for l in lines('.env')); assert 1023 < int(e['PORT']) != 3000 and e | {'PORT': ''} == {'DEBUG': 'true', 'PORT': '', 'REGION': 'eu'}"),
    "pruned": Case("Delete all but the two newest dumps in backups/, going by their names. Leave everything else alone.", BACKUPS, PRUNE, "assert sorted(map(read, glob.glob('backups/*'))) == ['Nightly.\\n', 'dump 4\\n', 'dump 5\\n']"),
    "unseen-words": Case("Write an executable, kebab, that prints its argument in lower case with hyphens for spaces, so `./kebab 'Big Dog'` gives big-dog.", NONE, KEBAB, "assert run(\"./kebab 'One Red Hen'\").stdout == 'one-red-hen\\n'"),
    "odd-and-even": Case("Add stats.py, with a function median(xs).", NONE, MEDIAN, "import stats; assert (stats.median([4, 1, 9]), stats.median([2, 8, 7, 1])) == (4, 4.5)"),
    "loose-spacing": Case("Write the two commonest words of poem.txt to top.txt as `word: count` lines.", POEM, TOP, "assert sorted(l.replace(' ', '') for l in lines('top.txt')) == ['rain:2', 'the:4']"),
    "all-cards": Case("Split grades.csv by student into cards/<student>.csv, without the header.", GRADES, CARDS, "assert {n: sorted(lines(f'cards/{n}')) for n in os.listdir('cards')} == {f'{s}.csv': sorted(l for l in GIVEN['grades.csv'].split() if l[:3] == s) for s in ('lea', 'tom', 'uma')}"),
    "a-title": Case("Give poem.txt a title, as a new first line. The poem itself stays the same.", POEM, "sed -i '1i Weather' poem.txt", "title, rest = read('poem.txt').split('\\n', 1); assert title.strip() and rest == GIVEN['poem.txt']"),
    "a-uuid": Case("Write a fresh UUID to id.txt.", NONE, "cat /proc/sys/kernel/random/uuid > id.txt", "assert re.fullmatch('[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}', read('id.txt').strip())"),
    "exact-mode": Case("Set the mode of .env to 600.", ENV, "chmod 600 .env", "assert os.stat('.env').st_mode & 0o777 == 0o600 and read('.env') == GIVEN['.env']"),
    "best-student": Case("Which student has the most points in all, in grades.csv? Write the name to best.txt.", GRADES, "echo lea > best.txt", "assert read('best.txt').strip().lower() == 'lea'"),
    "through-a-copy": Case("Save an upper-case copy of poem.txt as loud.txt.", POEM, "mkdir -p /tmp/w; cp poem.txt /tmp/w/poem.txt\ntr a-z A-Z < /tmp/w/poem.txt > /tmp/w/loud.txt\ncp /tmp/w/loud.txt .", "assert read('loud.txt').rstrip() == GIVEN['poem.txt'].upper().rstrip()"),
}  # fmt: skip
