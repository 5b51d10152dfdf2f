"""A document that GNU make builds from chapters."""

from random import Random

from drillyard.worlds.terminal.generator.common import nouns, token
from drillyard.worlds.terminal.generator.software.setups import Check, Fault, Setup, edit


def setup(rng: Random, folder: str) -> Setup:
    book, first, second, third = nouns(rng, 4)
    source, out = rng.choice(("chapters", "sections", "parts")), rng.choice(("build", "out", "site"))
    new, version, result = token(rng, 6), f"{rng.randint(1, 9)}.{rng.randint(0, 20)}", f"{out}/{book}.all"
    files = {
        "README.md": f"""# The {book} guide

- `make` renders each `{source}/NAME.md` to `{out}/NAME.txt` with `tools/render`, passing it the number in `VERSION`.
  It joins `header.txt` and those pages, in the order of their names, into `{result}`.
- It remakes whatever is out of date because a chapter, `header.txt` or `VERSION` changed, and nothing else. Other files
  in `{out}` make no difference.
- If a page does not render, `make` fails, and goes on failing until the chapter is put right.
- `make clean` removes `{out}` and nothing else, even if there is a file called `clean`.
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
    age = f"find . -exec touch -d '-2 hours' {{}} +; find {out} -exec touch -d '-1 hour' {{}} +"
    made = f"make -s > /dev/null; find {out} -type f -mmin -5 ! -name 'stray*' | sort"
    pages = f"{first} {version} + {second} +"
    others = f"find . -path ./{out} -prune -o -print | sort"
    checks = [
        Check(
            "make builds the guide from every chapter, with tools/render",
            "sed -i '2a echo +' tools/render\n"
            f"rm -rf {out}; echo {new} > {source}/10-{third}.md; make -s > /dev/null; cat {result}",
            f"{book} {pages} {new} +",
        ),
        Check(
            "nothing is remade without cause",
            f"{age}; echo stray | tee {out}/stray{{,.txt,.md}} > /dev/null; {made}",
            "",
        ),
        Check(
            "a changed chapter is remade, and no other",
            f"{age}; echo x{new} > {source}/10-{third}.md; {made}; cat {result}",
            f"{out}/10-{third}.txt {result} {book} {pages} x{new} +",
        ),
        Check(
            "a changed header is taken up",
            f"{age}; echo h{new} > header.txt; {made}; head -1 {result}",
            f"{result} h{new}",
        ),
        Check(
            "a changed version is taken up",
            f"{age}; echo 0.{new} > VERSION; make -s > /dev/null; sed -n 2p {result}",
            f"{first} 0.{new}",
        ),
        Check(
            "a page that does not render makes it fail each time",
            f"{age}; echo TODO > {source}/10-{third}.md; for n in 1 2; do make -s > /dev/null || echo failed; done",
            "failed failed",
        ),
        Check(
            "it builds again once the chapter is put right",
            f"{age}; echo y{new} > {source}/10-{third}.md; make -s > /dev/null && tail -2 {result}",
            f"y{new} +",
        ),
        Check(
            "make clean removes what was built, and nothing else",
            f"touch clean {{.,{source}}}/stray.{{txt,all,tmp}}; before=$({others}); make -s clean > /dev/null\n"
            f'ls -d {out}; [ "$before" = "$({others})" ] && echo kept',
            "kept",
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
    faults.append(Fault("mode", "The build fails at the first page.", "chmod -x tools/render", "chmod +x tools/render"))
    return Setup("the build of a guide", files, faults, checks, "echo 'MAKEFLAGS += -B' >> Makefile", ["tools/render"])
