"""A spatial index that stores nearby items together, in column blocks of 64.

Items are assigned to the slots of the blocks in k-d tree order, and 64 blocks form a region. Each
block and each region has a bounding box. The boxes are also stored in blocks of 64, so one pass of
SIMD arithmetic tests a query against 64 items or 64 boxes. Items may move or be removed; boxes
only expand, until the index is rebuilt.

For a slot s, ``s >> 6`` is its block, ``s & 63`` its lane and ``s >> 12`` its region.
"""

from typing import Any, NamedTuple

import numpy as np

from genecourse.arrays import Floats32, Ints
from genecourse.runtime.jit import helper, kernel
from genecourse.runtime.simd import load_lanes, reduce_min, select_min
from genecourse.runtime.vectors import allocate_aligned

INDEX_LANES = 64

# The rows of a block that follow the coordinates. They hold the node fields of the same names.
BOUND_OFFSET_ROW, VARIANCE_ROW, HALF_INVERSE_SIZE_ROW = -3, -2, -1

# The axis of a split is chosen among the leading axes, from a sample of the items.
_MAX_SPLIT_AXES = 16
_SPLIT_SAMPLE_SIZE = 48


class KdIndex(NamedTuple):
    """Items in k-d order, with bounding boxes.

    Attributes
    ----------
    blocks : ndarray of shape (n_blocks, n_axes + 3, 64)
        The coordinates of each item, then three terms of the lower bound that searches use.
        An empty slot has an infinite bound offset.
    box_minima, box_maxima : ndarray of shape (n_box_blocks, n_axes + 3, 64)
        The bounding boxes of the blocks, then those of the regions.
    slot_items : ndarray of shape (n_slots,)
        The item in each slot.
    item_slots : ndarray of shape (n_items,)
        The slot of each indexed item.
    common_labels : ndarray of shape (n_blocks,)
        The label that all items of a block have, or -1. Only Borůvka's algorithm maintains it.
    """

    blocks: Floats32
    box_minima: Floats32
    box_maxima: Floats32
    slot_items: Ints
    item_slots: Ints
    common_labels: Ints


def build_index(points: Floats32, nodes: Any, items: Ints) -> KdIndex:
    """Index the rows `items` of `points`. `nodes` has one cluster record per row."""
    block_count = -(-len(items) // INDEX_LANES)
    region_count = -(-block_count // INDEX_LANES)
    row_count = points.shape[1] + 3
    box_shape = (region_count + -(-region_count // INDEX_LANES), row_count, INDEX_LANES)
    kd_index = KdIndex(
        blocks=allocate_aligned((block_count, row_count, INDEX_LANES), np.float32),
        box_minima=allocate_aligned(box_shape, np.float32),
        box_maxima=allocate_aligned(box_shape, np.float32),
        slot_items=compute_kd_order(points, items),
        item_slots=np.empty(len(points), np.int64),
        common_labels=np.full(block_count, -1),
    )
    kd_index.box_minima.fill(np.inf)
    kd_index.box_maxima.fill(1)
    _populate_index(kd_index, points, nodes)
    return kd_index


def compute_kd_order(points: Floats32, items: Ints, leaf_size: int = INDEX_LANES) -> Ints:
    """Return the row indices `items` in k-d tree order. `leaf_size` must be a power of two."""
    order = items.copy()
    _sort_kd_in_place(points, points.view(np.int32), order, leaf_size)
    return order


@helper(forceinline=True)
def count_regions(kd_index: KdIndex) -> int:
    return (len(kd_index.blocks) + INDEX_LANES - 1) // INDEX_LANES


@helper(forceinline=True)
def replace_merged_items(
    kd_index: KdIndex, points: Floats32, nodes: Any, kept: int, removed: int, use_removed_slot: bool
) -> None:
    """Store the merged cluster `kept` in the slot of one child, and empty the other's slot."""
    slot, empty_slot = kd_index.item_slots[kept], kd_index.item_slots[removed]
    if use_removed_slot:
        slot, empty_slot = empty_slot, slot
    kd_index.item_slots[kept] = slot
    kd_index.slot_items[slot], kd_index.slot_items[empty_slot] = kept, removed
    kd_index.blocks[empty_slot >> 6, BOUND_OFFSET_ROW, empty_slot & 63] = np.inf
    _write_slot(kd_index.blocks, slot, points, nodes, kept)
    for box in (slot >> 6, count_regions(kd_index) * INDEX_LANES + (slot >> 12)):
        for row in range(kd_index.blocks.shape[1]):
            value, entry = kd_index.blocks[slot >> 6, row, slot & 63], (box >> 6, row, box & 63)
            kd_index.box_minima[entry] = select_min(kd_index.box_minima[entry], value)
            kd_index.box_maxima[entry] = max(kd_index.box_maxima[entry], value)


@kernel
def _populate_index(kd_index: KdIndex, points: Floats32, nodes: Any) -> None:
    """Write the blocks, the boxes and `item_slots`, given `slot_items`."""
    blocks, box_minima, box_maxima = kd_index.blocks, kd_index.box_minima, kd_index.box_maxima
    item_count = len(kd_index.slot_items)
    for slot in range(len(blocks) * INDEX_LANES):
        # Padding lanes repeat the last item, so that they do not enlarge its box.
        _write_slot(blocks, slot, points, nodes, kd_index.slot_items[min(slot, item_count - 1)])
    for slot in range(item_count):
        kd_index.item_slots[kd_index.slot_items[slot]] = slot
    for block in range(len(blocks)):
        region_box = count_regions(kd_index) * INDEX_LANES + (block >> 6)
        for row in range(blocks.shape[1]):
            values = load_lanes(blocks, (block, row, 0), INDEX_LANES)
            min_value, max_value = reduce_min(values), -reduce_min(0 - values)
            box_minima[block >> 6, row, block & 63] = min_value
            box_maxima[block >> 6, row, block & 63] = max_value
            entry = (region_box >> 6, row, region_box & 63)
            box_minima[entry] = min(box_minima[entry], min_value)
            box_maxima[entry] = max(box_maxima[entry], max_value) if block & 63 else max_value
    for slot in range(item_count, len(blocks) * INDEX_LANES):
        blocks[slot >> 6, BOUND_OFFSET_ROW, slot & 63] = np.inf


@helper(forceinline=True)
def _write_slot(blocks: Floats32, slot: int, points: Floats32, nodes: Any, item: int) -> None:
    block, lane = slot >> 6, slot & 63
    for axis in range(points.shape[1]):
        blocks[block, axis, lane] = points[item, axis]
    blocks[block, BOUND_OFFSET_ROW, lane] = nodes[item].bound_offset
    blocks[block, VARIANCE_ROW, lane] = nodes[item].variance
    blocks[block, HALF_INVERSE_SIZE_ROW, lane] = nodes[item].half_inverse_size


@kernel
def _sort_kd_in_place(points: Floats32, point_bits: Any, order: Ints, leaf_size: int) -> None:
    """Sort `order` in k-d order. Splits are at powers of two, so near blocks get near indices."""
    subtree_size = leaf_size
    while subtree_size < len(order):
        subtree_size *= 2
    while subtree_size > leaf_size:
        for start in range(0, len(order) - subtree_size // 2, subtree_size):
            subtree = order[start : start + subtree_size]
            axis = _find_max_variance_axis(points, subtree)
            for index in range(len(subtree)):
                # The sort key goes in the upper 32 bits. The bits of floats sort like the floats
                # once those of negative values are inverted.
                key = np.int64(point_bits[subtree[index], axis])
                subtree[index] |= (key ^ ((key >> 31) & 0x7FFFFFFF)) << 32
            _partition_keys(subtree, subtree_size // 2)
            for index in range(len(subtree)):
                subtree[index] &= 0xFFFFFFFF
        subtree_size //= 2


@helper
def _find_max_variance_axis(points: Floats32, items: Ints) -> int:
    stride = max(len(items) // _SPLIT_SAMPLE_SIZE, 1)
    sample_size = len(items) // stride
    best_axis, max_scatter = 0, -1.0
    for axis in range(min(points.shape[1], _MAX_SPLIT_AXES)):
        origin = np.float64(points[items[0], axis])
        value_sum = square_sum = 0.0
        for index in range(sample_size):
            value = points[items[index * stride], axis] - origin
            value_sum += value
            square_sum += value * value
        scatter = square_sum - value_sum * value_sum / sample_size
        if scatter > max_scatter:
            best_axis, max_scatter = axis, scatter
    return best_axis


@helper
def _partition_keys(keys: Ints, split: int) -> None:
    """Move the `split` smallest of the distinct `keys` to the front, by branchless quickselect."""
    start, stop, random_state = np.int64(0), np.int64(len(keys)), 1
    while start < split < stop:
        random_state = (random_state * 48271) % 2147483647  # The MINSTD generator.
        pivot_index = start + random_state % (stop - start)
        pivot = keys[pivot_index]
        keys[pivot_index] = keys[stop - 1]
        boundary = np.uint64(start)
        for index in range(np.uint64(start), np.uint64(stop - 1)):
            key = keys[index]
            keys[index] = keys[boundary]
            keys[boundary] = key
            boundary += np.uint64(key < pivot)
        keys[stop - 1] = keys[boundary]
        keys[boundary] = pivot
        if np.int64(boundary) < split:
            start = np.int64(boundary) + 1
        else:
            stop = np.int64(boundary)
