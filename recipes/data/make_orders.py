"""Write the made-up orders of `smollm2-lora` beside this file, with their answers as JSON."""

import csv
import json
import random
from pathlib import Path

HERE = Path(__file__).parent
DRINKS = ["latte", "espresso", "mocha", "green tea", "hot chocolate", "lemonade", "cappuccino"]
DRINKS += ["iced coffee", "flat white", "smoothie", "chai", "orange juice"]
SIZES = ["small", "medium", "large"]
COUNTS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6}
REQUESTS = ["Can I get {}?", "{}, please.", "I'd like {}.", "We'll have {}.", "Hi! {} for me."]
PLACES = {" to go": True, " to take away": True, " for here": False, " to drink in": False}


def order(draw):
    """Return a request, and its answer."""
    drink, size, place = draw.choice(DRINKS), draw.choice(SIZES), draw.choice(list(PLACES))
    word, count = draw.choice(list(COUNTS.items()))
    request = draw.choice(REQUESTS).format(f"{word} {size} {drink}{'s' * (count > 1)}{place}")
    answer = {"drink": drink, "size": size, "count": count, "takeaway": PLACES[place]}
    return request[0].upper() + request[1:], json.dumps(answer)


if __name__ == "__main__":
    draw = random.Random(0)
    orders = list(dict(order(draw) for _ in range(400)).items())  # no request comes twice
    for name, rows in (("orders.csv", orders[:250]), ("new-orders.csv", orders[250:300])):
        with (HERE / name).open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([("request", "order"), *rows])
