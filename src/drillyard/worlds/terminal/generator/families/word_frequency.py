from collections import Counter
from random import Random

from drillyard.worlds.terminal.generator import kit
from drillyard.worlds.terminal.generator.family import Draft, Family


def draft(rng: Random) -> Draft:
    top, report = rng.randint(3, 5), kit.pick(rng, "keywords.txt", "frequent.txt", "top-words.txt")
    vocabulary = kit.nouns(rng, 9)
    counts = dict(zip(vocabulary, sorted(rng.sample(range(2, 25), 9), reverse=True), strict=True))
    ignored = [vocabulary[rng.randrange(top)], vocabulary[-1]]
    said = kit.shuffled(rng, Counter(counts).elements())
    said = [kit.pick(rng, word, word, word.title(), f"{word},", f"{word}.") for word in said]
    goal = kit.pick(
        rng,
        f"Find the {top} most frequent words in feedback.txt",
        f"Which {top} words do customers use most in feedback.txt? Count them",
    )
    count = "tr A-Z a-z < feedback.txt | grep -o '[a-z]*' | grep -vxFf stopwords.txt | sort | uniq -c | sort -rn"
    return Draft(
        instruction=f"{goal}, ignoring case, punctuation and the words in stopwords.txt. Write them to {report} in "
        "lower case, most frequent first, as lines of the form `word count`.",
        files={
            "feedback.txt": kit.text(" ".join(said[n : n + 9]) for n in range(0, len(said), 9)),
            "stopwords.txt": kit.text(ignored),
        },
        steps=["head -n 3 *.txt", f"{count} | awk 'NR <= {top} {{print $2, $1}}' > {report}"],
        checks=[kit.holds(report, [f"{word} {n}" for word, n in counts.items() if word not in ignored][:top])],
        touches=[report],
    )


FAMILY = Family("text", "medium", draft)
