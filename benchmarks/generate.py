"""Time greedy generation with a pretrained language model, beside `transformers`.

    pip install ".[all]" torch transformers
    python benchmarks/generate.py [MODEL] [--prompt-tokens N] [--steps N] [--peer-python FILE]

Each contender runs in a process of its own on all cores, and continues the same text. `start` is
the time from launching that process to the first token, with nncli's kernels cached on disk. The
model then reads another prompt in each round: `first token` is the time for that, and `tokens/s`
the rate of the tokens after it. Both are medians. `transformers` runs in float32 and in bfloat16.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

STORY = " the old lighthouse keeper climbed the stairs and looked out over the grey sea, and"
STORY_TOKENS = 16  # roughly
OPENINGS = ["Then", "Today", "Later", "Once", "Slowly", "Again", "Soon", "Now"]
Writer = Callable[[str, int], list[float]]
"""A function from a prompt and a number of steps to the time at which each token came."""


def nncli_writer(name: str) -> Writer:
    import nncli

    model = nncli.load(f"hf://{name}")

    def write(prompt: str, steps: int) -> list[float]:
        text, times = model.stream(prompt, steps=steps, temperature=0, raw=True), []
        for _ in text:
            times += [time.time()] * (text.new_tokens - len(times))
        return times

    return write


def transformers_writer(name: str, dtype: str) -> Writer:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    net = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype))

    class Clock(list[float]):
        def put(self, _: object) -> None:
            self.append(time.time())

        def end(self) -> None:
            del self[0]  # that was the prompt

    def write(prompt: str, steps: int) -> list[float]:
        inputs, times = tokenizer(prompt, return_tensors="pt"), Clock()
        with torch.inference_mode():
            net.generate(**inputs, max_new_tokens=steps, do_sample=False, streamer=times)
        return times

    return write


def measure(options: argparse.Namespace) -> dict[str, float]:
    name, kind = options.model, options.contender
    write = nncli_writer(name) if kind == "nncli" else transformers_writer(name, kind)
    story = STORY * max(1, options.prompt_tokens // STORY_TOKENS)
    (started,), firsts, rates = write(f"So{story}", 1), [], []
    for opening in OPENINGS[: options.rounds]:
        begun = time.time()
        times = write(opening + story, options.steps)
        firsts.append(times[0] - begun)
        rates.append((len(times) - 1) / (times[-1] - times[0]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    first, rate = statistics.median(firsts), statistics.median(rates)
    return {"first_step_at": started, "first": first, "step_ms": 1e3 / rate, "peak": peak}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt-tokens", type=int, default=64)
    parser.add_argument("--steps", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one with transformers")
    parser.add_argument("--contender", help="measure only this one, and print JSON")
    options = parser.parse_args()
    if options.contender:
        print(json.dumps(measure(options)))
        return
    print(f"{'':24}{'start, s':>10}{'first token, ms':>17}{'tokens/s':>10}{'peak MB':>9}")
    for kind in ("nncli", "float32", "bfloat16"):
        python, begun = sys.executable if kind == "nncli" else options.peer_python, time.time()
        command = [python, __file__, *sys.argv[1:], "--contender", kind]
        found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        label = kind if kind == "nncli" else f"transformers, {kind}"
        times = f"{found['first_step_at'] - begun:10.1f}{1e3 * found['first']:17.0f}"
        print(f"{label:24}{times}{1e3 / found['step_ms']:10.1f}{found['peak']:9.0f}", flush=True)


if __name__ == "__main__":
    main()
