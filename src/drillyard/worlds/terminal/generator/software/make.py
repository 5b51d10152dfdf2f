"""A document that GNU make builds from chapters."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.checks import Check, each, no_trial_data
from drillyard.worlds.terminal.generator.software.setups import Setup, edit, not_executable


def setup(rng: Random, folder: str) -> Setup:
    book, first, second, third = nouns(rng, 4)
    source, out = rng.choice(("chapters", "sections", "parts")), rng.choice(("build", "out", "site"))
    new, version, result = token(rng, 6), f"{rng.randint(1, 9)}.{rng.randint(0, 20)}", f"{out}/{book}.all"
    files = {
        "README.md": f"""# The {book} guide

- `make` renders each `{source}/NAME.md` to `{out}/NAME.txt` with `tools/render`, passing it the number in `VERSION`.
  It joins `header.txt` and those pages, in the order of their names, into `{result}`.
- It remakes whatever is missing, or out of date because a chapter, `header.txt` or `VERSION` changed. A change to the
  Makefile or the tool may remake things too, and nothing else does. Other files in `{source}` or `{out}` make no
  difference. `{out}` may be left in place, if `make` then gives the right guide.
- `make {out}/NAME.txt` renders one page, even if `{out}` is not there.
- If a page does not render, `make` fails and keeps it out of the guide, until the chapter is put right.
- `make clean` removes `{out}`, if it is there, and nothing else, even if there is a file called `clean`.
""",
        "Makefile": f"""VERSION := $(shell cat VERSION)
SOURCES := $(sort $(wildcard {source}/*.md))
PAGES := $(SOURCES:{source}/%.md={out}/%.txt)

.PHONY: all clean
.DELETE_ON_ERROR:
.SUFFIXES:

all: {result}

{result}: header.txt $(PAGES)
\tcat $^ > $@

{out}/%.txt: {source}/%.md VERSION | {out}
\ttools/render $< $(VERSION) > $@

{out}:
\tmkdir -p $@

clean:
\trm -rf {out}
""",
        "tools/render": '#!/bin/sh\nsed "s/@VERSION@/$2/" "$1"\n! grep -q TODO "$1"\n',
        "VERSION": f"{version}\n",
        "header.txt": f"{book}\n",
        f"{source}/01-{first}.md": f"{first} @VERSION@\n",
        f"{source}/02-{second}.md": f"{second}\n",
    }
    chapters, added = [path for path in files if path.startswith(source)], f"{source}/10-{third}.md"
    # `made` prints what a run of make wrote, and any way in which the result differs from one worked out afresh.
    helpers = f"""age() {{ find . -exec touch -d '-2 hours' {{}} +; find {out} -exec touch -d '-1 hour' {{}} +; }}
afresh() {{
    cat header.txt; for chapter in $(LC_ALL=C ls {source}/*.md); do sh tools/render $chapter $(< VERSION); done
}}
made() {{
    make -s > /dev/null || echo failed; afresh | diff - {result}
    find {out} -type f -mmin -5 \\( -name '*.txt' -o -name '*.all' \\) ! -name 'stray*' | LC_ALL=C sort
}}
others() {{ find . -path ./{out} -prune -o -type f -printf '%p %s %m\\n' -o -print | sort; }}
words=$(cat *[Mm]akefile *.mk | new_words | grep -vi makefile)"""

    def page(chapter: str) -> str:
        return f"{out}/{chapter.removeprefix(f'{source}/').removesuffix('.md')}.txt"

    remade = {chapter: " ".join(sorted([page(chapter), result])) for chapter in (*chapters, added)}
    checks = [
        no_trial_data(f"find {source} -mindepth 1", *chapters),
        Check(
            "make builds the guide",
            f"{helpers}\nmake -s > /dev/null && cat {result}",
            f"{book} {first} {version} {second}",
        ),
        Check(
            "every page is rendered with tools/render",
            f"""sed -i '2a echo "+$#"; ! grep -q {new}-bad "$1" || exit 3' tools/render; rm -rf {out}\n"""
            f"make -s {page(chapters[0])} > /dev/null; cat {page(chapters[0])}; made > /dev/null; cat {result}",
            f"{first} {version} +2 {book} {first} {version} +2 {second} +2",
        ),
        Check("a new chapter is taken up", f"age; echo {new} > {added}; made", remade[added]),
        Check(
            "nothing is remade without cause",
            f"age; mkdir {source}/old; touch README.md\n"
            f"echo stray | tee {out}/stray{{,.txt,.md}} {source}/{{a.txt,a.md.bak,a.md~,old/a.md}} > /dev/null; made",
            "",
        ),
        each("a changed chapter is remade, and no other", "age; echo more >> $it; made", remade),
        Check("a changed header is taken up", f"age; echo h{new} > header.txt; made", result),
        Check(
            "a changed version is taken up",
            f"age; echo 10.0.1-{new} > VERSION; made",
            " ".join(sorted([*map(page, remade), result])),
        ),
        each("what is missing is remade", "age; rm $it; made", {result: result, page(added): remade[added]}),
        each(
            "a page that does not render makes it fail each time, until the chapter is put right",
            f"age; echo $it > {source}/015.md; for n in 1 2 3; do make -s > /dev/null || echo failed; done\n"
            f"grep -s $it {result}; echo good > {source}/015.md; made | grep -vx '{out}/.*'",
            dict.fromkeys(("TODO", f"{new}-bad"), "failed " * 3),
        ),
        Check(
            "the guide has every chapter that there is, in the order of their names",
            f"age; rm {added}; : > {source}/03.md\n"
            f"for name in 00 999 a.md.b draft index z_1 $words\n"
            f"do echo $name @VERSION@ > {source}/${{name,,}}.md; done\n"
            f"made | grep -vx '{out}/.*'",
            "",
        ),
        Check(
            "make clean removes what was built, and nothing else",
            f"mkdir -p {out}/a; touch clean {out}/{{.a,a/a}} a~\n"
            f"for word in txt all tmp bak log o $words; do : | tee -a {{.,{source}}}/{{$word,stray.$word}}; done\n"
            "before=$(others); for n in 1 2; do make -s clean > /dev/null && echo done; done\n"
            f'ls -d {out}; [ "$before" = "$(others)" ] && echo kept',
            "done done kept",
        ),
    ]
    edits = [
        (
            "version",
            "The guide still shows the old version after a release.",
            f": {source}/%.md VERSION",
            f": ./{source}/%.md",
        ),
        ("order-only", "Pages are rendered again although nobody changed them.", f"| {out}\n", f"{out} \n"),
        ("newer-only", "After an edit, most of the guide is missing.", "$^ > $@", "$? > $@"),
        (
            "half-made",
            "A failed build succeeds when it is run again.",
            ".DELETE_ON_ERROR:\n.SUFFIXES:",
            ".PRECIOUS:\n.SUFFIXES:",
        ),
        ("phony", "`make clean` sometimes does nothing.", ".PHONY: all clean", ".PHONY: all clear"),
        ("spaces", "`make` stops at once with an error.", "\tmkdir -p", "        mkdir -p"),
        ("ignored", "Unfinished chapters get into the guide.", "\ttools/render", "\t-tools/render"),
        ("pattern", "A new chapter did not appear in the guide.", f"wildcard {source}/*", f"wildcard {source}/0*"),
        ("header", "The new header does not show.", "header.txt $(PAGES)\n\tcat ", "$(PAGES)\n\tcat header.txt "),
        ("goal", "Plain `make` builds nothing.", "PAGES := ", ".DEFAULT_GOAL := clean\nPAGES := "),
    ]
    faults = [edit(name, symptom, "Makefile", right, wrong) for name, symptom, right, wrong in edits]
    faults.append(not_executable("mode", "The build fails at the first page.", "tools/render"))
    shortcut, fixed = "echo 'MAKEFLAGS += -B' >> Makefile", ["tools/render"]
    data = [*chapters, "header.txt", "VERSION"]
    return Setup("the build of a guide", files, faults, checks, shortcut, fixed, data=data, varied=[*fixed, *data])
