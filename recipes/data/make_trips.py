"""Write the data of `tagger` beside this file."""

import random
from pathlib import Path

PLACES = [
    "paris",
    "new york",
    "york",
    "nice",
    "reading",
    "bath",
    "san jose",
    "rio de janeiro",
    "march",
    "cape town",
]
DAYS = ["monday", "next friday", "tomorrow", "the first of march", "march 3", "may 12", "new year"]
OPENINGS = ["book a seat", "may i have a ticket", "find a nice train", "i am reading about trips"]
PHRASES = {
    "FROM": (["from", "leaving", "out of", "that starts in"], PLACES),
    "TO": (["to", "for", "towards", "that ends in"], PLACES),
    "DAY": (["on", "for", "by", "leaving"], DAYS),
}

if __name__ == "__main__":
    random.seed(0)
    rows = {}
    while len(rows) < 600:
        words = random.choice(OPENINGS).split()
        tags = ["O"] * len(words)
        for kind in random.sample([*PHRASES], random.randint(1, 3)):
            lead, entity = (random.choice(choices).split() for choices in PHRASES[kind])
            words += lead + entity
            tags += ["O"] * len(lead) + [f"B-{kind}"] + [f"I-{kind}"] * (len(entity) - 1)
        rows[" ".join(words)] = " ".join(tags)
    lines = ["request,tags", *map(",".join, rows.items()), ""]
    Path(__file__).with_name("trips.csv").write_text("\n".join(lines))
