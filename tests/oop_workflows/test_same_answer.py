"""A photo's proposals depend on nothing but the photo: not on earlier images, threads, caches or interruptions."""

import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageOps

from oop_kernels import propose
from oop_workflows import run, status
from tests import kit

# Two photos for each fixed shape, which leave different parts of it to padding.
SIZES = [(500, 375), (375, 500), (400, 400), (500, 281), (200, 500)]
SIZES += [(500, 333), (300, 450), (450, 500), (500, 120), (281, 500)]
SOURCES = skimage.data.coffee(), skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.rocket()
PHOTOS = [np.array(ImageOps.fit(Image.fromarray(SOURCES[i % len(SOURCES)]), size)) for i, size in enumerate(SIZES)]

WITH_FRESHLY_COMPILED_CODE = """
import pickle, sys, oop_kernels, oop_kernels.learned.code_cache as cache
cache.cache_folder = lambda sources: None
photo, options = pickle.load(sys.stdin.buffer)
pickle.dump(oop_kernels.propose(photo, **options), sys.stdout.buffer)
"""
KILLED_AT_THE_SEVENTH_VIEW = """
import itertools, os, signal, sys, time, oop_workflows
from oop_kernels.learned.map_network import MapNetwork

photos, output = sys.argv[1:]
views, run_network = itertools.count(1), MapNetwork.__call__

def run_or_die(network, rgb):
    if next(views) == 7:
        while not oop_workflows.status(output).done:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGKILL)
    return run_network(network, rgb)

MapNetwork.__call__ = run_or_die
oop_workflows.run(photos, output, executor="inline", shard_size=2)
"""


def as_bytes(found):
    return found.boxes.tobytes(), found.upright.tobytes(), found.scores.tobytes()


@pytest.mark.parametrize("options", [{}, {"top_k": 100}], ids=str)
def test_in_another_order(options):
    forwards = [as_bytes(propose(photo, **options)) for photo in PHOTOS]
    backwards = [as_bytes(propose(photo, **options)) for photo in PHOTOS[::-1]]
    assert forwards == backwards[::-1]


def test_on_several_threads():
    photos = [PHOTOS[0], PHOTOS[5]] * 2
    with ThreadPoolExecutor(2) as pool:
        assert list(map(as_bytes, pool.map(propose, photos))) == [as_bytes(propose(photo)) for photo in photos]


@pytest.mark.parametrize("options", [{}, {"scale": 1.5}], ids=["a fixed shape", "any shape"])
def test_alone_in_a_new_process(options):
    *_, after_others = (propose(photo, **options) for photo in PHOTOS[:6])
    command = [sys.executable, "-c", WITH_FRESHLY_COMPILED_CODE]
    alone = subprocess.run(command, input=pickle.dumps((PHOTOS[5], options)), stdout=subprocess.PIPE, check=True)
    assert as_bytes(pickle.loads(alone.stdout)) == as_bytes(after_others)


def test_across_a_kill(tmp_path):
    files = {f"{number}.png": kit.encoded(Image.fromarray(photo), "PNG") for number, photo in enumerate(PHOTOS)}
    photos, clean, resumed = kit.write(tmp_path / "photos", files), tmp_path / "clean", tmp_path / "resumed"
    killed = subprocess.run([sys.executable, "-c", KILLED_AT_THE_SEVENTH_VIEW, photos, resumed], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert 0 < status(resumed).pending < len(PHOTOS)
    for output in (resumed, clean):
        run(photos, output, executor="inline", shard_size=2)
    assert kit.table(resumed).equals(kit.table(clean))
