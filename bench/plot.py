"""`python -m bench.plot` draws load.png from what the daemon's benchmark last measured. Needs matplotlib."""

import json

from matplotlib import pyplot, ticker

from bench.harness import ROOT
from bench.rows.daemon import CURVE

measured = json.loads(CURVE.read_text())
sessions, rates, medians, tails = zip(*measured["points"], strict=True)

figure, (throughput, latency) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
throughput.plot(sessions, rates, marker="o", label="daemon")
throughput.axhline(measured["floor"], color="grey", linestyle="--", label="a loop of sign + fdatasync")
throughput.set(title="Durable events a second", ylim=0)
latency.plot(sessions, tails, marker="o", color="tab:orange", label="99th percentile")
latency.plot(sessions, medians, marker="o", label="median")
latency.set(title="Milliseconds until the answer", yscale="log")
for axes in (throughput, latency):
    axes.set(xscale="log", xlabel="Sessions, each sending as fast as it is answered")
    axes.xaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axes.yaxis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(frameon=False)
figure.savefig(ROOT / "docs/images/load.png", dpi=100)
