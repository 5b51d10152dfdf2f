"""Families in which one file or folder is made, copied, renamed or deleted, sometimes after reading a note."""

from random import Random

from drillyard.worlds import words
from drillyard.worlds.terminal.generator.family import Draft, family


@family("files", "easy")
def copy_file(rng: Random) -> Draft:
    wordings = (
        "Copy {source} to {target}.",
        "Make a copy of {source} named {target}.",
        "Duplicate the file {source} as {target}.",
        "Save a copy of {source} under the name {target}.",
        "Back up {source} by copying it to {target}.",
        "Please copy the file {source} to a new file called {target}.",
    )
    target, source, *others = words.names(rng, 4)
    files = words.filled(rng, [source, *others])
    return Draft(
        instruction=rng.choice(wordings).format(source=source, target=target),
        files=files,
        steps=[f"cp {source} {target}"],
        checks=[f"assert read({target!r}) == {files[source]!r} and os.stat({target!r}).st_nlink == 1"],
        touches=[target],
    )


@family("files", "easy")
def delete_file(rng: Random) -> Draft:
    wordings = (
        "Delete the file {name}.",
        "Remove {name}.",
        "Get rid of the file {name}.",
        "The file {name} is no longer needed. Delete it.",
        "Please remove the file called {name} and keep the others.",
        "Erase {name} from this folder.",
    )
    name, *others = words.names(rng, 4)
    return Draft(
        instruction=rng.choice(wordings).format(name=name),
        files=words.filled(rng, [name, *others]),
        erases=True,
        steps=[f"rm {name}"],
        checks=[f"assert not os.path.lexists({name!r})"],
        touches=[name],
    )


@family("files", "easy")
def make_file(rng: Random) -> Draft:
    wordings = (
        "Create an empty file named {name}.",
        "Make a blank file called {name}.",
        "I need an empty file {name} here.",
        "Add a file called {name} with nothing in it.",
        "Put an empty file with the name {name} in this folder.",
        "There should be an empty file named {name}. Please create it.",
    )
    name, *others = words.names(rng, 4)
    return Draft(
        instruction=rng.choice(wordings).format(name=name),
        files=words.filled(rng, others),
        steps=[f"touch {name}"],
        checks=[f"assert read({name!r}) == ''"],
        touches=[name],
    )


@family("files", "easy")
def make_folder(rng: Random) -> Draft:
    wordings = (
        "Create a directory named {name}.",
        "Make a new folder called {name}.",
        "I need an empty directory {name} here.",
        "Set up a folder with the name {name}.",
        "Add a directory called {name} to the current folder.",
        "There should be a folder named {name}. Please create it.",
    )
    name = rng.choice(words.WORDS) + rng.choice(("", "", "_old", "_new", str(rng.randint(1, 99))))
    return Draft(
        instruction=rng.choice(wordings).format(name=name),
        files=words.filled(rng, words.names(rng, 3)),
        steps=[f"mkdir {name}"],
        checks=[f"assert Path({name!r}).is_dir() and is_real({name!r}) and not os.listdir({name!r})"],
        touches=[name],
    )


@family("files", "medium")
def read_then_delete(rng: Random) -> Draft:
    wordings = (
        "Read {note} and delete the file that it calls obsolete.",
        "{note} says which file is obsolete. Remove that file.",
        "Look in {note} for the obsolete file, then delete it.",
        "One file here is obsolete, and {note} tells you which. Get rid of it.",
    )
    notes = ("We no longer need {}", "{} is obsolete", "Obsolete since March: {}", "The obsolete file is {} now")
    note, target, *others = words.names(rng, 5)
    return Draft(
        instruction=rng.choice(wordings).format(note=note),
        files=words.filled(rng, [target, *others]) | {note: rng.choice(notes).format(target) + "\n"},
        steps=[f"cat {note}", f"rm {target}"],
        checks=[f"assert not os.path.lexists({target!r})"],
        touches=[target],
    )


@family("files", "medium")
def read_then_make_folder(rng: Random) -> Draft:
    wordings = (
        "Read {note} and create the folder that it asks for.",
        "{note} says which folder is missing. Make that folder.",
        "Look in {note} for the name of the new directory, then create it.",
        "We need a new directory here, and {note} tells you its name. Add it.",
    )
    notes = ("Please add a folder called {}", "{} is the missing folder", "New directory: {}", "Call it {} for now")
    note, *others = words.names(rng, 3)
    folder = rng.choice(words.WORDS)
    return Draft(
        instruction=rng.choice(wordings).format(note=note),
        files=words.filled(rng, others) | {note: rng.choice(notes).format(folder) + "\n"},
        steps=[f"cat {note}", f"mkdir {folder}"],
        checks=[f"assert Path({folder!r}).is_dir() and is_real({folder!r})"],
        touches=[folder],
    )


@family("files", "medium")
def read_then_rename(rng: Random) -> Draft:
    wordings = (
        "Read {note} and rename the file as it says.",
        "{note} gives a new name for one file. Rename that file.",
        "Look in {note} for the file to rename and its new name, then do it.",
        "One file here has the wrong name, and {note} tells you the right one. Correct it.",
    )
    notes = ("{0} should be called {1}", "Rename {0} to {1}", "Old name: {0}, new name: {1}", "{0} becomes {1} today")
    note, old, new, other = words.names(rng, 4)
    files = words.filled(rng, [old, other]) | {note: rng.choice(notes).format(old, new) + "\n"}
    return Draft(
        instruction=rng.choice(wordings).format(note=note),
        files=files,
        steps=[f"cat {note}", f"mv {old} {new}"],
        checks=[f"assert read({new!r}) == {files[old]!r}", f"assert not os.path.lexists({old!r})"],
        touches=[old, new],
        carried=[new],
    )


@family("files", "easy")
def rename_file(rng: Random) -> Draft:
    wordings = (
        "Rename {source} to {target}.",
        "Move the file {source} to {target}.",
        "Change the name of {source} to {target}.",
        "The file {source} should be called {target}. Rename it.",
        "Give {source} the new name {target}.",
        "Please rename the file {source} so that it is named {target}.",
    )
    target, source, *others = words.names(rng, 4)
    files = words.filled(rng, [source, *others])
    return Draft(
        instruction=rng.choice(wordings).format(source=source, target=target),
        files=files,
        steps=[f"mv {source} {target}"],
        checks=[f"assert read({target!r}) == {files[source]!r}", f"assert not os.path.lexists({source!r})"],
        touches=[source, target],
    )
