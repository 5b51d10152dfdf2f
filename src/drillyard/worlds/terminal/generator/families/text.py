"""Families in which plain text is counted, compared or rewritten."""

from collections import Counter
from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator import common
from drillyard.worlds.terminal.generator.common import pick
from drillyard.worlds.terminal.generator.family import Draft, family


@family("text", "medium")
def compare_lists(rng: Random) -> Draft:
    people = rng.sample(common.LOGINS, 14)
    leavers, joiners, both = people[:3], people[3:5], people[5:]
    report = pick(rng, "revoke.txt", "orphans.txt", "to-disable.txt")
    employed = [pick(rng, name, name.title(), name.upper()) for name in common.shuffled(rng, both + joiners)]
    goal = pick(
        rng,
        "accounts.txt lists who can log in and employees.txt who works here. Find the accounts with no employee",
        "We are offboarding. Work out which names are in accounts.txt but not in employees.txt",
    )
    return Draft(
        instruction=f"{goal}, and write them to {report}, sorted, one a line. Case does not matter in the comparison, "
        "and lines that start with # are comments.",
        files={
            "accounts.txt": common.text(["# exported nightly", *common.shuffled(rng, both + leavers)]),
            "employees.txt": common.text([*employed, f"# {leavers[0]} has left"]),
        },
        steps=["head *.txt", f"grep -v '^#' accounts.txt | grep -vixFf employees.txt | sort > {report}"],
        checks=[common.holds(report, sorted(leavers))],
        touches=[report],
    )


@family("text", "medium")
def convert_encoding(rng: Random) -> Draft:
    legacy, wide, fine = (f"{noun}.txt" for noun in common.nouns(rng, 3))
    places = ("Málaga", "Zürich", "Besançon", "Tromsø", "São Paulo", "Córdoba")
    texts = {
        f"texts/{n}": common.text(f"{p} {common.phrase(rng)}" for p in rng.sample(places, 3))
        for n in (legacy, wide, fine)
    }

    def recode(name: str, old: str, new: str, crlf: str) -> str:
        return f"{crlf} texts/{name} | iconv -f {old} -t {new} > /tmp/recoded && mv /tmp/recoded texts/{name}"

    goal = pick(
        rng,
        "The files in texts/ came from different systems: ISO-8859-1, UTF-16 and UTF-8.",
        "Accents in texts/ show up wrong, because it mixes UTF-8 with UTF-16 and ISO-8859-1.",
    )
    return Draft(
        instruction=f"{goal} Convert them in place, so that all are UTF-8 with LF line ends and no byte order mark.",
        files=texts,
        setup=common.text([recode(legacy, "utf8", "latin1", r"sed 's/$/\r/'"), recode(wide, "utf8", "utf16", "cat")]),
        steps=["file texts/*", recode(legacy, "latin1", "utf8", r"tr -d '\r' <"), recode(wide, "utf16", "utf8", "cat")],
        checks=[f"assert tree('texts') == { {path.removeprefix('texts/'): text for path, text in texts.items()}!r}"],
        touches=[f"texts/{legacy}", f"texts/{wide}"],
    )


@family("text", "easy")
def count_lines(rng: Random) -> Draft:
    wordings = (
        "Count the lines of {source} and save only the number in {target}.",
        "Write the number of lines in {source}, and nothing else, to {target}.",
        "How many lines does {source} have? Put just that number into {target}.",
        "Store the bare line count of {source} in the file {target}.",
        "Make {target} hold one number: how many lines {source} has.",
    )
    source, target, *others = words.names(rng, 4)
    count = rng.randint(7, 90)
    files = words.filled(rng, others) | {
        source: "".join(" ".join(rng.sample(words.WORDS, 2)) + "\n" for _ in range(count))
    }
    return Draft(
        instruction=rng.choice(wordings).format(source=source, target=target),
        files=files,
        steps=[f"wc -l < {source} > {target}"],
        checks=[f"assert read({target!r}).strip() == '{count}'"],
        touches=[target],
    )


@family("text", "medium")
def redact_secrets(rng: Random) -> Draft:
    source, target = f"{rng.choice(common.SERVICES)}-debug.log", pick(rng, "shareable.log", "for-vendor.log")
    mask = pick(rng, "REDACTED", "***", "[hidden]")
    keys = rng.sample(("token", "password", "secret", "apikey"), 2)
    raw, clean = [], []
    for number, time in enumerate(common.times(rng, 12)):
        fields = [*rng.sample(("trace", "session", f"{keys[0]}_id"), 2), *keys[: number % 3]]
        values = {field: common.token(rng, rng.randint(6, 14)) for field in common.shuffled(rng, fields)}
        raw.append(" ".join([time, *(f"{field}={value}" for field, value in values.items())]))
        clean.append(" ".join([time, *(f"{f}={mask if f in keys else value}" for f, value in values.items())]))
    goal = pick(rng, f"I have to send {source} to a vendor.", f"{source} holds credentials, but support needs it.")
    return Draft(
        instruction=f"{goal} Make a copy, {target}, in which the value of each {keys[0]} and {keys[1]} field is "
        f"replaced by {mask}. Fields with any other name keep their values.",
        files={source: common.text(raw)} | common.bystanders(rng),
        steps=[f"head -n 4 {source}", f"sed -E 's/ ({keys[0]}|{keys[1]})=[^ ]+/ \\1={mask}/g' {source} > {target}"],
        checks=[common.holds(target, clean)],
        touches=[target],
    )


@family("text", "medium")
def rename_symbol(rng: Random) -> Draft:
    verb, (noun, better, *modules) = pick(rng, "load", "fetch", "parse"), common.nouns(rng, 6)
    old, new = f"{verb}_{noun}", f"read_{better}"

    def source(name: str) -> dict[str, str]:
        return {
            f"src/{modules[0]}.py": f"def {name}(path):\n    return path\n\n\ndef {old}_cached():\n    return []\n",
            f"src/{modules[1]}.py": f"from {modules[0]} import {name}\n\nBOTH = {name}('a') + {name}('b')\n",
            f"src/jobs/{modules[2]}.py": f"import {modules[0]}\n\npre{old} = {modules[0]}.{name}('c')\n",
        }

    goal = pick(
        rng,
        f"Rename the function {old} to {new} throughout src/.",
        f"In src/, {old} should be called {new}, where it is defined and wherever it is used.",
    )
    return Draft(
        instruction=f"{goal} Longer names that contain it stay as they are, and so does vendor/.",
        files=source(old) | {f"vendor/{modules[3]}.py": f"def {old}():\n    pass\n"},
        steps=[f"grep -rn {old} .", f"grep -rlw {old} src | xargs sed -i 's/\\b{old}\\b/{new}/g'"],
        checks=[f"assert read({path!r}) == {text!r}" for path, text in source(new).items()],
        touches=list(source(old)),
    )


@family("text", "easy")
def unique_lines(rng: Random) -> Draft:
    source, target, *others = words.names(rng, 4)
    entries = common.nouns(rng, 6)
    lines = common.shuffled(rng, entries + rng.choices(entries, k=5))
    return Draft(
        instruction=pick(
            rng,
            f"Write the distinct lines of {source}, sorted, to {target}.",
            f"Sort {source}, drop repeated lines and save the result as {target}.",
            f"Make {target} a sorted copy of {source} with no duplicates.",
        ),
        files={source: common.text(lines)} | words.filled(rng, others),
        steps=[f"sort -u {source} > {target}"],
        checks=[common.holds(target, sorted(entries))],
        touches=[target],
    )


@family("text", "medium")
def word_frequency(rng: Random) -> Draft:
    top, report = rng.randint(3, 5), pick(rng, "keywords.txt", "frequent.txt", "top-words.txt")
    vocabulary = common.nouns(rng, 9)
    counts = dict(zip(vocabulary, sorted(rng.sample(range(2, 25), 9), reverse=True), strict=True))
    ignored = [vocabulary[rng.randrange(top)], vocabulary[-1]]
    said = common.shuffled(rng, Counter(counts).elements())
    said = [pick(rng, word, word, word.title(), f"{word},", f"{word}.") for word in said]
    goal = pick(
        rng,
        f"Find the {top} most frequent words in feedback.txt",
        f"Which {top} words do customers use most in feedback.txt? Count them",
    )
    count = "tr A-Z a-z < feedback.txt | grep -o '[a-z]*' | grep -vxFf stopwords.txt | sort | uniq -c | sort -rn"
    return Draft(
        instruction=f"{goal}, ignoring case, punctuation and the words in stopwords.txt. Write them to {report} in "
        "lower case, most frequent first, as lines of the form `word count`.",
        files={
            "feedback.txt": common.text(" ".join(said[n : n + 9]) for n in range(0, len(said), 9)),
            "stopwords.txt": common.text(ignored),
        },
        steps=["head -n 3 *.txt", f"{count} | awk 'NR <= {top} {{print $2, $1}}' > {report}"],
        checks=[common.holds(report, [f"{word} {n}" for word, n in counts.items() if word not in ignored][:top])],
        touches=[report],
    )


@family("text", "easy")
def write_word(rng: Random) -> Draft:
    wordings = (
        "Write the word {word} to the file {name}.",
        "Save the text {word} in a new file named {name}.",
        "Put the word {word} into a file called {name}.",
        "Store the single word {word} in {name}.",
        "Write {word} as the only line of {name}.",
        "Please write the text {word} into the new file {name}.",
    )
    name, *others = words.names(rng, 4)
    word = rng.choice(words.WORDS)
    return Draft(
        instruction=rng.choice(wordings).format(word=word, name=name),
        files=words.filled(rng, others),
        steps=[f"echo {word} > {name}"],
        checks=[f"assert read({name!r}).strip() == {word!r}"],
        touches=[name],
    )
