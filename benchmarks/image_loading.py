"""Loading photographs: compared with Pillow, from the cache, and for a tenth of the images.

    python -m benchmarks.image_loading DIRECTORY [--images 20000] [--size 64]

It writes 1-megapixel JPEGs and their cache to DIRECTORY (4 GB for 20,000). Each figure comes from
a new process, with the files in the page cache. Measuring memory requires Linux or macOS.
"""

import argparse
import json
import os
import resource
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from benchmarks.common import print_header, print_row, time_command
from evocell.data.cache_directory import CACHE_VARIABLE
from evocell.data.pixels import DECODE_THREAD_COUNT

WIDTH = 1152
HEIGHT = 864
CLASS_COUNT = 10
TEXTURE_SIZE = 3072
BILINEAR = Image.Resampling.BILINEAR


class Measurement(NamedTuple):
    """The cost of one process, including its startup and imports."""

    seconds: float
    peak_bytes: int


def generate_texture() -> Image.Image:
    """Return noise with a photograph's spectrum: equal contrast per octave, and less in color."""
    rng = np.random.default_rng(0)

    def generate_fractal_noise(finest_octave: int, contrast: float) -> np.ndarray:
        values = np.zeros((3, 3), np.float32)
        for octave in range(9, finest_octave - 1, -1):
            size = TEXTURE_SIZE >> octave
            values = np.array(Image.fromarray(values).resize((size, size), BILINEAR))
            values += contrast * rng.standard_normal((size, size), np.float32)
        return np.asarray(Image.fromarray(values).resize((TEXTURE_SIZE, TEXTURE_SIZE), BILINEAR))

    luminance = generate_fractal_noise(finest_octave=1, contrast=11)
    color = np.dstack([generate_fractal_noise(finest_octave=4, contrast=8) for _ in range(3)])
    pixels = 128 + luminance[..., None] + color
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_images(directory: Path, image_count: int) -> None:
    """Write random crops and flips of one texture to class directories, unless they all exist."""
    files = [directory / str(index % CLASS_COUNT) / f"{index}.jpg" for index in range(image_count)]
    if all(file.exists() for file in files):
        return
    texture = generate_texture()

    def write_image(index: int) -> None:
        rng = np.random.default_rng(index)
        left, top = rng.integers((texture.width - WIDTH, texture.height - HEIGHT)).tolist()
        image = texture.crop((left, top, left + WIDTH, top + HEIGHT))
        if rng.integers(2):
            image = ImageOps.mirror(image)
        if rng.integers(2):
            image = ImageOps.flip(image)
        files[index].parent.mkdir(parents=True, exist_ok=True)
        image.save(files[index], quality=85)

    with ThreadPoolExecutor(DECODE_THREAD_COUNT) as pool:
        list(pool.map(write_image, range(image_count)))


def load_with_pillow(directory: Path, size: int) -> int:
    """Decode and resize the images into one array, and return their count."""

    def load_image(file: Path) -> np.ndarray:
        with Image.open(file) as image:
            return np.asarray(image.convert("RGB").resize((size, size), BILINEAR))

    with ThreadPoolExecutor(DECODE_THREAD_COUNT) as pool:
        return len(np.stack(list(pool.map(load_image, sorted(directory.glob("*/*.jpg"))))))


def load_with_evocell(directory: Path, size: int) -> int:
    """List, decode, fingerprint, cache and split the images, and return their count."""
    from evocell.data.dataset import load_images
    from evocell.data.readers.registry import open_source
    from evocell.data.splits import split_dataset

    return len(split_dataset(load_images(open_source(directory), size, size)).dataset.pixels)


LOADERS = {"pillow": load_with_pillow, "evocell": load_with_evocell}


def measure_loader(title: str, directory: Path, *, loader: str, size: int) -> Measurement:
    """Run `loader` on `directory` in a new process, and print the row `title`."""
    seconds, stdout = time_command(
        sys.executable, "-m", __spec__.name, directory, f"--size={size}", f"--only={loader}"
    )
    image_count, peak_bytes = json.loads(stdout)
    print_row(title, f"{image_count:,}", f"{seconds:.1f}", f"{peak_bytes / 1e6:,.0f} MB")
    return Measurement(seconds, peak_bytes)


def get_peak_memory() -> int:
    """Return the peak resident set size of this process in bytes."""
    # On Linux, ru_maxrss starts at the value of the parent process.
    if (status_file := Path("/proc/self/status")).exists():
        return 1024 * int(status_file.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--images", type=int, default=20_000)
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--only", choices=LOADERS, help="load DIRECTORY once, in this process")
    arguments = parser.parse_args()
    size = arguments.size
    if arguments.only:
        print(json.dumps([LOADERS[arguments.only](arguments.directory, size), get_peak_memory()]))
        return

    image_count = arguments.images
    full_directory = arguments.directory / str(image_count)
    tenth_directory = arguments.directory / str(image_count // 10)
    cache_directory = arguments.directory / "cache"
    write_images(full_directory, image_count)
    write_images(tenth_directory, image_count // 10)
    os.environ[CACHE_VARIABLE] = str(cache_directory)
    shutil.rmtree(cache_directory, ignore_errors=True)
    # Reading the files also loads them into the page cache.
    total_bytes = sum(len(file.read_bytes()) for file in full_directory.glob("*/*.jpg"))
    print(
        f"{WIDTH}x{HEIGHT} JPEGs of {total_bytes / image_count / 1e3:.0f} kB, "
        f"on {DECODE_THREAD_COUNT} threads"
    )

    print_header("Loader", "Images", "Seconds", "Peak memory")
    pillow = measure_loader("Pillow", full_directory, loader="pillow", size=size)
    full = measure_loader("evocell", full_directory, loader="evocell", size=size)
    measure_loader("evocell, from the cache", full_directory, loader="evocell", size=size)
    tenth = measure_loader("evocell, a tenth", tenth_directory, loader="evocell", size=size)
    print(
        f"{pillow.seconds / full.seconds:.2f} times as fast as Pillow; ten times the images take "
        f"{full.seconds / tenth.seconds:.1f} times the time and "
        f"{full.peak_bytes / tenth.peak_bytes:.1f} times the memory"
    )


if __name__ == "__main__":
    main()
