# Written by `python docs/regenerate.py operations`. Do not edit it.
from typing import Literal

from numpy.typing import ArrayLike

from ..kernels.bits import Mask, Probabilities

def threshold(
    probabilities: ArrayLike,
    level: float = 0.5,
) -> Mask:
    """Keep the voxels whose probability is above `level`.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    level : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def calibrated_threshold(
    probabilities: ArrayLike,
    share: float = 0.1,
    low: float = 0.05,
    high: float = 0.95,
) -> Mask:
    """Cut where `share` of the volume is kept, or just under it, but never below `low` or above `high`.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    share : 0 to 1
    low : 0 to 1
    high : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def topology_threshold(
    probabilities: ArrayLike,
    low: float = 0.3,
    high: float = 0.7,
    cuts: int = 5,
    min_size: int = 1000,
) -> Mask:
    """Of `cuts` levels from `low` to `high`, take the one with the fewest tunnels and cavities for each sheet.

    Sheets are the 6-connected components of at least `min_size` voxels. A tie goes to the level nearest the middle.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    low : 0 to 1
    high : 0 to 1
    cuts : 2 to 33
    min_size : 1 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def hysteresis(
    probabilities: ArrayLike,
    low: float = 0.3,
    high: float = 0.85,
) -> Mask:
    """Keep the 26-connected parts above `low` that hold a voxel above `high`.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    low : 0 to 1
    high : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def probability_diffusion(
    probabilities: ArrayLike,
    sigma: float = 1.0,
    rounds: int = 2,
) -> Probabilities:
    """Let confident voxels raise their neighbours: p = max(p, blur(p)), `rounds` times.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    sigma : 0 to 8
    rounds : 0 to 16

    Returns
    -------
    (Z, Y, X) float32 array
    """

def edge_preserving_diffusion(
    probabilities: ArrayLike,
    rounds: int = 2,
    conductance: float = 2.0,
    rate: float = 0.04,
) -> Probabilities:
    """Smooth by Perona-Malik diffusion, which spares steps in probability that are larger than `conductance`.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    rounds : 0 to 64
    conductance : 0.01 to 100
    rate : 0 to 0.16

    Returns
    -------
    (Z, Y, X) float32 array
    """

def sheetness(
    probabilities: ArrayLike,
    sigma: float = 2.0,
    cut: float = 0.0,
) -> Probabilities:
    """Score by the Hessian how plate-like each voxel is: 1 in a certain sheet 3 voxels thick, 0 in tubes and blobs.

    A `cut` above 0 filters the mask of the probabilities above it instead. Within `sigma` + 1 of a face, where the
    shape of a sheet cannot be told, no voxel is lowered.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    sigma : 1 to 8
    cut : 0 to 1

    Returns
    -------
    (Z, Y, X) float32 array
    """

def gaussian_smoothing(
    probabilities: ArrayLike,
    z_sigma: float = 1.0,
    y_sigma: float = 1.0,
    x_sigma: float = 1.0,
) -> Probabilities:
    """Blur with a Gaussian that has its own sigma, in voxels, along each axis.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    z_sigma : 0 to 16
    y_sigma : 0 to 16
    x_sigma : 0 to 16

    Returns
    -------
    (Z, Y, X) float32 array
    """

def adaptive_equalisation(
    probabilities: ArrayLike,
    clip: float = 0.03,
    tile: int = 48,
) -> Probabilities:
    """Equalise the histogram in tiles about `tile` wide (CLAHE), with no level above the share `clip` of a tile.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    clip : 0.001 to 0.5
    tile : 8 to 1,024

    Returns
    -------
    (Z, Y, X) float32 array
    """

def morphological_cleanup(
    mask: ArrayLike,
    opening: int = 1,
    closing: int = 1,
) -> Mask:
    """Open, then close, with balls of these radii. Opening removes whatever is under 2 `opening` + 1 voxels thick.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    opening : 0 to 16
    closing : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """

def median_vote(
    mask: ArrayLike,
    rounds: int = 8,
) -> Mask:
    """Turn a voxel on where 14 of the 27 around it are on, and off elsewhere, `rounds` times.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    rounds : 0 to 64

    Returns
    -------
    (Z, Y, X) bool array
    """

def remove_small_objects(
    mask: ArrayLike,
    min_size: int = 1000,
    connectivity: Literal[6, 18, 26] = 26,
    spare_corners: bool = False,
) -> Mask:
    """Drop the components under `min_size` voxels. `spare_corners` keeps those that touch two adjoining faces.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    min_size : 0 to 1,000,000,000
    connectivity : 6, 18, 26
    spare_corners : false, true

    Returns
    -------
    (Z, Y, X) bool array
    """

def fill_small_holes(
    mask: ArrayLike,
    max_size: int = 64,
    connectivity: Literal[6, 26] = 26,
) -> Mask:
    """Fill the voids of at most `max_size` voxels that reach no face.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    max_size : 0 to 1,000,000,000
    connectivity : 6, 26

    Returns
    -------
    (Z, Y, X) bool array
    """

def anisotropic_closing(
    mask: ArrayLike,
    z_radius: int = 3,
    plane_radius: int = 2,
) -> Mask:
    """Close with a cylinder along z. Sheets that are nearer than its width fuse.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    z_radius : 0 to 16
    plane_radius : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """

def per_sheet_closing(
    mask: ArrayLike,
    radius: int = 3,
    min_size: int = 100,
) -> Mask:
    """Close each component of at least `min_size` voxels alone, with a ball, so that no two fuse.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    radius : 0 to 16
    min_size : 1 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def adaptive_closing(
    mask: ArrayLike,
    max_radius: int = 3,
    min_size: int = 1000,
) -> Mask:
    """Close each sheet alone with the smallest ball, or none, that leaves it the fewest tunnels and cavities.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    max_radius : 0 to 16
    min_size : 1 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def probabilistic_closing(
    probabilities: ArrayLike,
    z_radius: int = 1,
    plane_radius: int = 1,
) -> Probabilities:
    """Raise narrow dips in probability to the level around them: a grey closing with a box, before the cut.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    z_radius : 0 to 16
    plane_radius : 0 to 16

    Returns
    -------
    (Z, Y, X) float32 array
    """

def sheet_thinning(
    mask: ArrayLike,
    thickness: int = 3,
    rounds: int = 2,
) -> Mask:
    """Peel up to `rounds` layers from each side of what is thicker than `thickness`. Nothing tears or is pierced.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    thickness : 1 to 16
    rounds : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """

def fill_cavities(
    mask: ArrayLike,
    connectivity: Literal[6, 26] = 26,
) -> Mask:
    """Fill every void that reaches no face. With `connectivity` 6, also those that leak only diagonally.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    connectivity : 6, 26

    Returns
    -------
    (Z, Y, X) bool array
    """

def diagonal_plugging(
    mask: ArrayLike,
    rounds: int = 16,
) -> Mask:
    """Add voxels until every 2x2x2 block is face-connected, in at most `rounds` passes.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    rounds : 0 to 256

    Returns
    -------
    (Z, Y, X) bool array
    """

def slice_continuity(
    mask: ArrayLike,
    radius: int = 2,
    only_add: bool = False,
) -> Mask:
    """Let each slice and the `radius` slices on either side of it along z vote on each voxel.

    A sheet that lies nearly flat in a slice is outvoted, unless `only_add` is set.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    radius : 0 to 16
    only_add : false, true

    Returns
    -------
    (Z, Y, X) bool array
    """

def directional_hole_filling(
    mask: ArrayLike,
    axes: Literal["z", "y", "x", "zy", "zx", "yx", "zyx"] = "zyx",
    max_width: int = 6,
) -> Mask:
    """Fill the 2D holes, up to `max_width` across, of the slices normal to each of `axes`.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    axes : z, y, x, zy, zx, yx, zyx
    max_width : 1 to 1,024

    Returns
    -------
    (Z, Y, X) bool array
    """

def component_refinement(
    mask: ArrayLike,
    probabilities: ArrayLike,
    relative_level: float = 0.7,
    min_confidence: float = 0.6,
) -> Mask:
    """Cut each component again at `relative_level` times its mean probability, or drop it if that mean is low.

    Low is below `min_confidence`. No voxel is added, so start from a generous cut.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    relative_level : 0 to 1
    min_confidence : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def height_map_patching(
    mask: ArrayLike,
    min_size: int = 500,
) -> Mask:
    """Project each sheet, and draw in its enclosed gaps at the height and thickness around them.

    A sheet is left as it was if that would add tunnels or cavities, and no patch touches another component.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    min_size : 1 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def size_and_extent_filter(
    mask: ArrayLike,
    min_size: int = 300,
    min_z_span: int = 16,
    max_elongation: float = 20.0,
) -> Mask:
    """Keep the components that have `min_size` voxels, span `min_z_span` slices (or all) and are no threads.

    A thread's box has a longest side over `max_elongation` times its second longest.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    min_size : 0 to 1,000,000,000
    min_z_span : 0 to 1,000,000
    max_elongation : 1 to 1e+06

    Returns
    -------
    (Z, Y, X) bool array
    """

def keep_top_k(
    mask: ArrayLike,
    k: int = 12,
) -> Mask:
    """Keep the `k` largest components. Of equal ones, the first in raster order wins.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    k : 1 to 1,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def remove_fragments(
    mask: ArrayLike,
    share: float = 0.02,
) -> Mask:
    """Drop the components that are smaller than `share` of the largest.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    share : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def edge_spanning_filter(
    mask: ArrayLike,
    min_faces: int = 2,
    opposite: bool = False,
) -> Mask:
    """Keep the components that touch `min_faces` of the volume's faces, with `opposite` two opposite ones too.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    min_faces : 1 to 6
    opposite : false, true

    Returns
    -------
    (Z, Y, X) bool array
    """

def connected_threshold(
    probabilities: ArrayLike,
    low: float = 0.25,
    high: float = 0.85,
    sigma: float = 2.0,
    offset: float = 0.05,
) -> Mask:
    """Grow from the voxels above `high` through those above both `low` and the local mean plus `offset`.

    The mean is a Gaussian's, so the cut falls where a sheet is faint and rises between two that are close.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    low : 0 to 1
    high : 0 to 1
    sigma : 0.5 to 16
    offset : -1 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def watershed_extension(
    mask: ArrayLike,
    probabilities: ArrayLike,
    low: float = 0.35,
    distance: int = 3,
) -> Mask:
    """Grow each component by up to `distance` into probabilities above `low`, likeliest first. No two ever touch.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    low : 0 to 1
    distance : 0 to 32

    Returns
    -------
    (Z, Y, X) bool array
    """

def merge_prevention(
    mask: ArrayLike,
    probabilities: ArrayLike,
    max_thickness: int = 5,
    depth: float = 0.1,
) -> Mask:
    """Where the mask is thicker than `max_thickness`, cut along the valleys in probability that are `depth` deep.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    max_thickness : 1 to 32
    depth : 0 to 1

    Returns
    -------
    (Z, Y, X) bool array
    """

def anti_bifurcation(
    mask: ArrayLike,
    probabilities: ArrayLike,
    max_gap: int = 3,
    max_branch: int = 5000,
) -> Mask:
    """At a Y-junction, remove the branch with less probability until it is `max_gap` from the other.

    The rest of it goes too if it is at most `max_branch` voxels; a larger one is a sheet of its own, and stays.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    max_gap : 1 to 16
    max_branch : 0 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def graph_merging(
    mask: ArrayLike,
    max_gap: int = 6,
    max_angle: float = 30.0,
    min_size: int = 100,
) -> Mask:
    """Bridge gaps of up to `max_gap` between pieces that continue each other within `max_angle` degrees.

    Pieces that lie side by side are left apart, as are those under `min_size` voxels.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    max_gap : 1 to 32
    max_angle : 0 to 90
    min_size : 1 to 1,000,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def aggressive_connection(
    mask: ArrayLike,
    radius: int = 4,
    thicken: int = 1,
) -> Mask:
    """Dilate with a wide ball, then erode with one `thicken` smaller, so that even thin joins survive.

    It fuses whatever is near, so it is for badly broken predictions of well separated sheets.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    radius : 0 to 16
    thicken : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """

def refit_sheets(
    probabilities: ArrayLike,
    level: float = 0.2,
    thickness: float = 3.0,
    clearance: float = 5.0,
    stiffness: float = 0.5,
    longest_gap: int = 280,
    min_area: int = 3000,
) -> Mask:
    """Trace each sheet, carry it through bundles and gaps along the layering, and redraw it apart from the others.

    Ridges count from `level` of the height of a clear one. A sheet is drawn `thickness` voxels thick, and thins where
    it is interpolated or another comes closer than `clearance`. Pieces that continue each other across `longest_gap`
    voxels are one sheet. A piece that ends inside the volume, and is not most of its layer, needs `min_area` square
    voxels; less if the whole prediction is in small pieces. Both of those grow with the scan's resolution.
    A volume with a side under 12 voxels is only cut at 0.5.

    Parameters
    ----------
    probabilities : (Z, Y, X) array of values from 0 to 1
    level : 0 to 1
    thickness : 2 to 16
    clearance : 0 to 16
    stiffness : 0.01 to 100
    longest_gap : 0 to 400
    min_area : 0 to 1,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def separate_sheets(
    mask: ArrayLike,
    probabilities: ArrayLike,
    min_area: int = 2000,
) -> Mask:
    """Remove what joins two sheets of at least `min_area` square voxels, so that each is a 26-connected component.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    min_area : 0 to 1,000,000

    Returns
    -------
    (Z, Y, X) bool array
    """

def repair_tunnels(
    mask: ArrayLike,
    probabilities: ArrayLike,
    plug_radius: int = 6,
    tiles: bool = True,
    rim: int = 3,
) -> Mask:
    """Leave no tunnel and no cavity: plug holes up to `plug_radius`, and cut every other loop where it is weakest.

    With `tiles` that also holds in each of the scorer's eight tiles; and it still holds when `rim` voxels are erased
    from the volume's faces, as a label's ignored rim does. No two 26-connected components are joined.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    plug_radius : 0 to 16
    tiles : false, true
    rim : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """

def mark_faults(
    mask: ArrayLike,
    probabilities: ArrayLike,
    cause: Literal["any", "hole", "contact"] = "any",
    radius: int = 4,
) -> Mask:
    """Replace the mask by a ball at each of its tunnels, cavities and bridges, to lay over it in a viewer.

    Parameters
    ----------
    mask : (Z, Y, X) array of bool, or of 0 and 1
    probabilities : (Z, Y, X) array of values from 0 to 1
    cause : any, hole, contact
    radius : 0 to 16

    Returns
    -------
    (Z, Y, X) bool array
    """
