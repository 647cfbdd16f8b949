"""How the explorer feels: from a slider's move to painted IR in Chromium, and the memory that 10,000 moves add.

    python -m benchmarks.explorer_latency [latency | memory]

Both use the NHWC GPU convolution with seven knobs. The goals are a median within 50 ms, and under 50 MB.
"""

from __future__ import annotations

import argparse
import gc
import random
import statistics

# From the input event to just after the frame that shows the answer: a message posted from within
# requestAnimationFrame is delivered once that frame has been painted.
_MOVES = """async ([count, watched]) => {
    const sliders = [...document.querySelectorAll(".tk-dials input")];
    const view = document.querySelector(watched);
    const times = [];
    let seed = 1;
    const random = (below) => (seed = (seed * 48271) % 2147483647) % below;
    for (let move = 0; move < count; move++) {
        await new Promise((wake) => setTimeout(wake, 40 + random(17)));
        const slider = sliders[random(sliders.length)];
        const painted = new Promise((done) => {
            const observer = new MutationObserver(() => {
                observer.disconnect();
                requestAnimationFrame(() => {
                    const channel = new MessageChannel();
                    channel.port1.onmessage = () => done(performance.now());
                    channel.port2.postMessage(null);
                });
            });
            observer.observe(view, {subtree: true, childList: true, characterData: true});
        });
        const start = performance.now();
        slider.value = (Number(slider.value) + 1 + random(Number(slider.max))) % (Number(slider.max) + 1);
        slider.dispatchEvent(new Event("input", {bubbles: true}));
        times.push((await painted) - start);
    }
    return times;
}"""


def latency(moves: int = 100) -> str:
    """Single moves of random sliders to random positions, in real JupyterLab."""
    from tests.browser.lab import start_lab

    with start_lab() as lab:
        lab.run("import tekit\nfrom tests.viz.examples import gpu_conv2d\ntekit.explore(gpu_conv2d, target='sim')")
        lab.settle()
        times = lab.page.evaluate(_MOVES, [moves, ".tk-ir"])
        lab.check()
    median, slow = statistics.median(times), statistics.quantiles(times, n=10)[-1]
    return f"Slider to painted IR: median {median:.1f} ms, 90th percentile {slow:.1f} ms, over {moves} moves."


def memory(moves: int = 10_000) -> str:
    """The kernel's side of each move, as the browser's messages drive it."""
    import psutil

    import tekit
    from tests.viz.examples import gpu_conv2d

    explorer, chance = tekit.explore(gpu_conv2d, target="sim"), random.Random(0)
    names = list(explorer.values)
    gc.collect()
    before = psutil.Process().memory_info().rss
    for number in range(moves):
        move = {"do": "move", "knob": chance.choice(names), "part": 0, "position": chance.randrange(5)}
        explorer._handle_custom_msg({"ticket": str(number), "requests": [move]}, [])
    added = psutil.Process().memory_info().rss - before
    return f"{moves:,} moves added {added / 1e6:.1f} MB to the kernel."


def main() -> None:
    measures = {"latency": latency, "memory": memory}
    parser = argparse.ArgumentParser(description="Measure the explorer's latency and memory.")
    parser.add_argument("only", nargs="?", choices=measures)
    only = parser.parse_args().only
    for name in [only] if only else measures:
        print(measures[name](), flush=True)


if __name__ == "__main__":
    main()
