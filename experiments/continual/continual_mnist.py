"""Permuted, split and class-incremental MNIST: VCL beside EWC, online Laplace and plain further training.

permuted  ten tasks, each with its own order of pixels; one head
split     0/1, 2/3, 4/5, 6/7, 8/9 in turn; one head for each, named at prediction
classes   the same five batches; one head, which must tell all ten digits apart

vcl replays rows from each class's Gaussian. The other three forms of it are the paper's, with no replay.
Pixels are scaled to [0, 1]. In split and classes, the first batch's mean image is then subtracted.
Each task's posterior is saved under --work, so a run that is stopped goes on where it was.
The last 3,000 training images are never learnt from: settings are chosen on them (--validation).
"""

import hashlib
import json
import tempfile
import time
from pathlib import Path

import numpy as np

import fewbayes
from experiments.helpers.options import ROOT, parser
from fewbayes.methods import EWC, VCL, Laplace

VALIDATION = 3000
QUICK_IMAGES = {"train": 300, "validation": 30, "test": 300}
TASKS = {"permuted": 10, "split": 5, "classes": 5}
HIDDEN = {"permuted": (100, 100), "split": (100,), "classes": (100,)}
STEPS = {"permuted": (2000, 600), "split": (400, 200), "classes": (400, 200)}  # VCL's, and the baselines'


def contenders(setting, vcl_steps=None, quick=False):
    """Each method's settings, and its steps for one task."""
    permuted = setting == "permuted"
    network = {"hidden": (30,) if quick and permuted else HIDDEN[setting], "standardise": False}
    # Under a wide prior, the units that the first permutation prunes are never won back.
    variational = network | {
        "batch_size": 256,
        "samples": 2 if quick else 20,
        "prior_precision": 100 if permuted else 1,
    }
    point = network | {"batch_size": 128, "learning_rate": 0.003}
    long, short = vcl_steps or STEPS[setting][0], STEPS[setting][1]
    coreset = {"replay": False, "coreset_size": 200 if permuted and not quick else 40}
    methods = {
        "vcl": (VCL(**variational), long),
        "vcl-no-replay": (VCL(**variational, replay=False), long),
        "vcl-random": (VCL(**variational, **coreset), long),
        "vcl-k-centre": (VCL(**variational, **coreset, coreset="k-centre"), long),
        "ewc": (EWC(**point, strength=30 if permuted else 100), short),
        "laplace": (
            Laplace(**point, structure="diagonal", prior_precision=1000 if permuted else 10, temperature=0),
            short,
        ),
        "plain": (EWC(**point, strength=0), short),
    }
    if permuted:
        del methods["vcl-k-centre"]
    if setting != "classes":  # each head's batches have the same classes, so nothing is replayed
        del methods["vcl-no-replay"]
    return methods


def digits(folder, quick):
    with np.load(folder / "mnist.npz") as data:
        train, test = (
            (data[f"x_{part}"].reshape(-1, 784), data[f"y_{part}"].astype(int)) for part in ("train", "test")
        )
    parts = {
        "train": [each[:-VALIDATION] for each in train],
        "validation": [each[-VALIDATION:] for each in train],
        "test": test,
    }
    return {
        name: [each[: QUICK_IMAGES[name]] if quick else each for each in part] for name, part in parts.items()
    }


def centred(data):
    """Centre the pixels: positive ones correlate a unit's weights, which a diagonal posterior ignores."""
    x, y = data["train"]
    mean = x[y < 2].mean(0, dtype=np.float32)
    return {part: [(images - mean) / 255, labels] for part, (images, labels) in data.items()}


def task_rows(setting, task, seed, x, y):
    if setting == "permuted":
        return x.take(np.random.default_rng([seed, task]).permutation(x.shape[1]), axis=1), y
    return x[y // 2 == task], y[y // 2 == task]


def head_of(setting, task, method):
    return task if setting == "split" and not isinstance(method, Laplace) else None


def accuracies(posterior, setting, task, seed, data):
    found = {}
    for part in ("validation", "test"):
        x, y = task_rows(setting, task, seed, *data[part])
        prediction = posterior.predict(x, head=head_of(setting, task, posterior.method))
        labels = prediction.label
        if setting == "split":  # for a method with no heads, the task's own two outputs stand for one
            classes = np.asarray(prediction.classes)
            labels = classes[np.where(classes // 2 == task, prediction.probs, -1).argmax(1)]
        found[part] = 100 * float(np.mean(labels == y))
    return found


def run(setting, method, steps, seed, data, work, tasks, deadline=np.inf):
    """The record of one method's run, or None if the next task would not end by the deadline."""
    name = hashlib.sha256(repr((setting, method, steps, seed)).encode()).hexdigest()[:12]
    notes = work / f"{name}.json"
    record = json.loads(notes.read_text()) if notes.exists() else {"fresh": [], "seconds": []}
    for task in range(len(record["fresh"]), tasks):
        if time.monotonic() + 1.1 * max(record["seconds"][-1:], default=0) > deadline:
            return None
        rows, head = task_rows(setting, task, seed, *data["train"]), head_of(setting, task, method)
        start, before = time.process_time(), work / f"{name}-{task - 1}.fewbayes"
        if task:
            posterior = fewbayes.load(before).update(rows, head=head)
        else:
            posterior = fewbayes.adapt(rows, method=method, steps=steps, seed=seed, head=head)
        record["seconds"].append(time.process_time() - start)
        record["fresh"].append(accuracies(posterior, setting, task, seed, data))
        if task == tasks - 1:
            record["last"] = [accuracies(posterior, setting, each, seed, data) for each in range(tasks)]
        posterior.save(work / f"{name}-{task}.fewbayes")
        notes.write_text(json.dumps(record))
        before.unlink(missing_ok=True)
        print(f"{setting}, {method.name}, seed {seed}: task {task + 1} of {tasks}", flush=True)
    return record


def table_row(setting, name, records, part):
    last, fresh = (np.array([[each[part] for each in r[key]] for r in records]) for key in ("last", "fresh"))
    means = last.mean(1)
    spread = f" ({means.min():.1f} to {means.max():.1f})" if len(means) > 1 else ""
    transfer, seconds = (last - fresh)[:, :-1].mean(), np.mean([sum(r["seconds"]) for r in records])
    return f"| {setting} | {name} | {means.mean():.1f}{spread} | {transfer:+.1f} | {seconds:.0f} |"


def main():
    options = parser(__doc__)
    options.add_argument("--settings", nargs="+", choices=TASKS, default=list(TASKS))
    options.add_argument("--methods", nargs="+", choices=contenders("classes"), default=contenders("classes"))
    options.add_argument("--seeds", nargs="+", type=int, default=[0])
    options.add_argument("--steps", type=int, help="VCL's steps for one task")
    options.add_argument("--validation", action="store_true", help="report validation images, not test ones")
    options.add_argument("--work", type=Path, default=ROOT / "build" / "continual", help="folder of progress")
    options.add_argument("--minutes", type=float, default=np.inf, help="stop between tasks, within this time")
    args = options.parse_args()
    deadline, pixels = time.monotonic() + 60 * args.minutes, digits(args.data, args.quick)
    part = "validation" if args.validation else "test"
    lines = [
        f"| Setting | Method | Mean {part} accuracy, % | Backward transfer | CPU seconds |",
        "|---" * 5 + "|",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch) if args.quick else args.work
        work.mkdir(parents=True, exist_ok=True)
        for setting in args.settings:
            data = pixels if setting == "permuted" else centred(pixels)
            for name, (method, steps) in contenders(setting, args.steps, args.quick).items():
                if name not in args.methods:
                    continue
                steps, tasks = (2, 2) if args.quick else (steps, TASKS[setting])
                records = [
                    run(setting, method, steps, seed, data, work, tasks, deadline) for seed in args.seeds
                ]
                if None in records:
                    print(*lines, "Out of time. The same command goes on from here.", sep="\n")
                    return
                lines.append(table_row(setting, name, records, part))
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()
