import cc3d
import gudhi
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage import measure, morphology

from shapes import mask_pairs, masks
from sheetlab.kernels.bits import BitMask
from sheetlab.kernels.components import label
from sheetlab.kernels.morphology import ball, box, dilate, disk, erode
from sheetlab.kernels.topology import Topology, euler_characteristics


@given(mask_pairs())
def test_packed_algebra_is_numpys(pair):
    a, b = pair
    p, q = BitMask.pack(a), BitMask.pack(b)
    for packed, plain in [(p & q, a & b), (p | q, a | b), (p ^ q, a ^ b), (p - q, a & ~b), (~p, ~a)]:
        assert np.array_equal(packed.unpack(), plain)
        assert packed.count() == plain.sum()
    assert np.array_equal(p.points(), np.argwhere(a))
    assert np.array_equal(p.at(np.argwhere(b)), a[b])


def test_a_stored_threshold_does_not_exceed_itself():
    assert not BitMask.above(np.full((2, 2, 2), 0.3, np.float32), np.float64(0.3)).any()


@given(masks, st.tuples(st.integers(-3, 9), st.integers(-3, 9), st.integers(-70, 135)), st.integers(1, 140))
def test_a_window_reads_background_outside(mask, corner, width):
    z, y, x = corner
    expected = np.pad(mask, [(3, 20), (3, 20), (70, 280)])[z + 3 :, y + 3 :, x + 70 :][:4, :5, :width]
    assert BitMask.pack(mask).window(corner, (4, 5, width)) == BitMask.pack(expected)


@pytest.mark.parametrize(
    ("footprints", "structure"),
    [
        ([ball(1)], morphology.ball(1)),
        ([ball(3)], morphology.ball(3)),
        ([box(0, 2, 3)], np.ones((1, 5, 7))),
        ([disk(2), box(3, 0, 0)], np.stack([morphology.disk(2)] * 7)),
    ],
)
@given(mask=masks)
def test_morphology_is_scipys(footprints, structure, mask):
    sparse = mask & (np.random.default_rng(0).random(mask.shape) < 0.05)
    assert np.array_equal(
        dilate(BitMask.pack(sparse), *footprints).unpack(), ndimage.binary_dilation(sparse, structure)
    )
    expected = ndimage.binary_erosion(~sparse, structure, border_value=1)
    assert np.array_equal(erode(BitMask.pack(~sparse), *footprints).unpack(), expected)


@pytest.mark.parametrize("connectivity", [6, 18, 26])
@given(pair=mask_pairs())
def test_components_are_scipys(connectivity, pair):
    mask, other = pair
    labels, count = ndimage.label(mask, ndimage.generate_binary_structure(3, {6: 1, 18: 2, 26: 3}[connectivity]))
    parts = label(BitMask.pack(mask), connectivity)
    assert parts.count == count == cc3d.connected_components(mask, connectivity=connectivity, return_N=True)[1]
    assert np.array_equal(parts.to_array(), labels)
    assert np.array_equal(parts.sizes, np.bincount(labels.ravel())[1:])
    assert np.array_equal(parts.overlap(BitMask.pack(other)), np.bincount(labels[other], minlength=count + 1)[1:])
    assert np.array_equal(parts.at(np.argwhere(other)), labels[other] - 1)
    keep = np.arange(count) % 2 == 0
    assert np.array_equal(parts.select(keep).unpack(), np.r_[False, keep][labels])
    for n, bounds in enumerate(ndimage.find_objects(labels)):
        assert parts.box(n) == bounds
        assert np.array_equal(parts.cut_out(n).unpack(), labels[bounds] == n + 1)
        assert np.array_equal(parts.first_voxels[n], np.argwhere(labels == n + 1)[0])


@given(masks)
def test_each_components_euler_characteristic_is_scikit_images(mask):
    labels, count = ndimage.label(mask)
    expected = [measure.euler_number(labels == n + 1, connectivity=1) for n in range(min(count, 10))]
    assert euler_characteristics(label(BitMask.pack(mask), 6))[:10].tolist() == expected


@given(masks)
def test_betti_numbers_are_gudhis(mask):
    complex_ = gudhi.CubicalComplex(vertices=1.0 - np.pad(mask, 1))
    complex_.compute_persistence(homology_coeff_field=2)
    assert list(Topology(BitMask.pack(mask)).betti) == complex_.persistent_betti_numbers(0, 0)[:3]
