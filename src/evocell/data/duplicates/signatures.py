"""Signatures: 76 bytes per image with which a model recognizes copies of its training images.

The names and types of the fields are stored in a model's `seen.npz`:

- `digest` and `sketch`: as in a fingerprint.
- `residues`: the lowest DCT coefficients of the thumbnail, normalized, quantized and reduced modulo
  256. They measure small differences precisely, and lose the large values that show the image.
- `sketch_radius` and `residue_radius`: an image within either distance is a copy. They are small or
  `NO_RADIUS` for a shot from a fixed camera, so that other shots of its scene are not copies.
"""

import numpy as np
from numpy.typing import NDArray

from evocell.data.duplicates.scene_noise import estimate_scene_noise
from evocell.data.duplicates.sketches import DUPLICATE_RADIUS, find_similar_sketches
from evocell.data.duplicates.transforms import (
    SYMMETRY_COUNT,
    Floats,
    halve_images,
    make_chunks,
    make_dct_basis,
    transform_coefficients,
    transform_images,
)
from evocell.data.fingerprints import (
    THUMBNAIL_SIDE,
    Fingerprints,
    Sketches,
    Thumbnails,
    compute_sketches,
)

type Signatures = NDArray[np.void]

NO_RADIUS = -1
_FREQUENCY_COUNT = 7
SIGNATURE_DTYPE = np.dtype(
    [
        ("digest", "<u8"),
        ("sketch", "u1", (16,)),
        ("residues", "i1", (_FREQUENCY_COUNT, _FREQUENCY_COUNT)),
        ("sketch_radius", "i1"),
        ("residue_radius", "<f2"),
    ]
)

# The Euclidean norm of an image's coefficients before they are reduced to residues.
_COEFFICIENT_NORM = 2048
# Keeps the residues of a constant image at zero, in gray levels.
_MIN_CONTRAST = 8
_MAX_RESIDUE_RADIUS = 100
# A copy is within this fraction of the distance that separates two shots of the same scene.
_RADIUS_FRACTION = 0.6
# Sketches cannot tell apart the shots of a scene that are closer than this.
_MIN_SKETCHED_SHOT_DISTANCE = 400
_CANDIDATE_COUNT = 4


def compute_signatures(fingerprints: Fingerprints) -> Signatures:
    """Return the signatures of `fingerprints`, with radii that suit this set of images."""
    _, distinct_indices = np.unique(fingerprints["digest"], return_index=True)
    fingerprints = fingerprints[distinct_indices]
    signatures = np.zeros(len(fingerprints), SIGNATURE_DTYPE)
    if not len(fingerprints):
        return signatures
    signatures["digest"] = fingerprints["digest"]
    signatures["sketch"] = fingerprints["sketch"]
    signatures["residues"], scales = _compute_residues(fingerprints["thumbnail"])
    shot_distances = estimate_scene_noise(fingerprints["thumbnail"]) * scales * _FREQUENCY_COUNT
    radii = _RADIUS_FRACTION * shot_distances
    signatures["residue_radius"] = np.minimum(radii, _MAX_RESIDUE_RADIUS)
    is_distinctive = shot_distances > _MIN_SKETCHED_SHOT_DISTANCE
    signatures["sketch_radius"] = np.where(is_distinctive, DUPLICATE_RADIUS, NO_RADIUS)
    # Nothing but its digest identifies an image without contrast.
    is_flat = scales > _COEFFICIENT_NORM / (2 * _MIN_CONTRAST)
    signatures["residue_radius"][is_flat] = NO_RADIUS
    signatures["sketch_radius"][is_flat] = NO_RADIUS
    return signatures


def find_copies(fingerprints: Fingerprints, signatures: Signatures) -> NDArray[np.bool_]:
    """Return a mask of the `fingerprints` that copy one of `signatures`, under any symmetry."""
    is_copy = np.isin(fingerprints["digest"], signatures["digest"])
    remaining = np.flatnonzero(~is_copy)
    if len(remaining):
        fingerprints = fingerprints[remaining]
        is_copy[remaining] = _match_residues(
            fingerprints["thumbnail"], signatures[signatures["residue_radius"] != NO_RADIUS]
        ) | _match_sketches(fingerprints, signatures[signatures["sketch_radius"] != NO_RADIUS])
    return is_copy


def _compute_dct(images: Thumbnails | Floats) -> Floats:
    """Return the lowest DCT coefficients of `images`, with the constant term set to 0."""
    basis = make_dct_basis(_FREQUENCY_COUNT, THUMBNAIL_SIDE)
    chunks = make_chunks(len(images))
    coefficients = np.concatenate([basis @ images[chunk] @ basis.T for chunk in chunks])
    coefficients[:, 0, 0] = 0
    return coefficients


def _compute_residues(thumbnails: Thumbnails) -> tuple[NDArray[np.int8], Floats]:
    """Return the residues of `thumbnails`, and the factor that normalizes each."""
    coefficients = _compute_dct(thumbnails)
    scales = _COEFFICIENT_NORM / np.hypot(np.linalg.norm(coefficients, axis=(1, 2)), _MIN_CONTRAST)
    # The conversion to int8 is the reduction modulo 256.
    return np.rint(coefficients * scales[:, None, None]).astype(np.int16).astype(np.int8), scales


def _get_invariants(residues: NDArray[np.int8]) -> Floats:
    """Return features of `residues` that no symmetry changes."""
    magnitudes = np.abs(residues.astype(np.float32))
    rows, columns = np.triu_indices(_FREQUENCY_COUNT)
    return np.asarray((magnitudes[:, rows, columns] + magnitudes[:, columns, rows]) / 2)


def _match_residues(thumbnails: Thumbnails, signatures: Signatures) -> NDArray[np.bool_]:
    from scipy.spatial import KDTree  # Slow to import.

    is_match = np.zeros(len(thumbnails), np.bool_)
    if not len(signatures):
        return is_match
    residues, _ = _compute_residues(thumbnails)
    _, candidates = KDTree(_get_invariants(signatures["residues"])).query(
        _get_invariants(residues),
        _CANDIDATE_COUNT,
        eps=1,
        distance_upper_bound=_MAX_RESIDUE_RADIUS,
        workers=-1,
    )
    # A missing candidate has the index len(signatures).
    all_queries, ranks = np.nonzero(candidates < len(signatures))
    all_references = signatures[candidates[all_queries, ranks]]
    for chunk in make_chunks(len(all_queries)):
        queries = all_queries[chunk]
        references = all_references[chunk]
        # The subtraction of int8 values wraps around, like the residues.
        differences = np.stack(
            [
                transform_coefficients(references["residues"], symmetry) - residues[queries]
                for symmetry in range(SYMMETRY_COUNT)
            ],
            axis=1,
        )
        distances = _measure_unexplained(differences, thumbnails[queries]).min(axis=1)
        is_match[queries[distances <= references["residue_radius"]]] = True
    return is_match


def _measure_unexplained(differences: NDArray[np.int8], thumbnails: Thumbnails) -> Floats:
    """Return the norms of `differences` without what resizing or a tone curve can cause.

    Args:
        differences: Shape (count, symmetry, 7, 7).
        thumbnails: The images that the differences are from, shape (count, 32, 32).
    """
    coefficients = _compute_dct(thumbnails)
    squared_frequencies = np.square(np.arange(_FREQUENCY_COUNT, dtype=np.float32))
    changes = [
        coefficients,
        coefficients * squared_frequencies,
        coefficients * squared_frequencies[:, None],
        _compute_dct(np.square(thumbnails, dtype=np.float32)),
    ]
    axes, _ = np.linalg.qr(np.stack(changes, axis=-1).reshape(len(thumbnails), -1, len(changes)))
    vectors = differences.reshape(len(thumbnails), SYMMETRY_COUNT, -1).astype(np.float32)
    return np.asarray(np.linalg.norm(vectors - vectors @ axes @ axes.mT, axis=2))


def _match_sketches(fingerprints: Fingerprints, signatures: Signatures) -> NDArray[np.bool_]:
    reference_count = len(signatures)
    sketches = np.concatenate([signatures["sketch"], *_list_sketch_variants(fingerprints)])
    first, second, distances = find_similar_sketches(sketches, DUPLICATE_RADIUS)
    references, queries = np.sort([first, second], axis=0)
    spans_both_sets = (references < reference_count) & (queries >= reference_count)
    radii = signatures["sketch_radius"][references[spans_both_sets]]
    matches = queries[spans_both_sets][distances[spans_both_sets] <= radii] - reference_count
    return np.isin(np.arange(len(fingerprints)), matches % len(fingerprints))


def _list_sketch_variants(fingerprints: Fingerprints) -> list[Sketches]:
    """Return the sketches of `fingerprints` under every symmetry."""
    variants = [fingerprints["sketch"]]
    for symmetry in range(1, SYMMETRY_COUNT):
        sketch_chunks = []
        for chunk in make_chunks(len(fingerprints)):
            pixels = halve_images(fingerprints["thumbnail"][chunk])
            sketch_chunks.append(
                compute_sketches(transform_images(pixels, np.full(len(pixels), symmetry)))
            )
        variants.append(np.concatenate(sketch_chunks))
    return variants
