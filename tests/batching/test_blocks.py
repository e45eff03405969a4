import threading
import time

import numpy as np
import pytest

from jaxiq.batching import blocks


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize(("count", "values_each"), [(0, 5), (7, 2**20), (1001, 4001), (3, 1)])
def test_blocks_cover_the_items_in_order(monkeypatch, cores, count, values_each):
    monkeypatch.setattr(blocks, "cores", lambda: cores)
    parts = blocks.over_blocks(lambda block: range(block.start, block.stop), count, values_each)
    assert [item for part in parts for item in part] == list(range(count))


def test_other_threads_keep_numpys_settings_and_pass_on_their_errors(monkeypatch):
    def divide(_):
        time.sleep(0.01)
        return np.ones(1) / (threading.current_thread() is threading.main_thread())

    monkeypatch.setattr(blocks, "cores", lambda: 2)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        blocks.over_blocks(divide, 50, 2**20)
