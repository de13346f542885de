import pytest


def pytest_collection_modifyitems(items):
    """Tiles for later NVIDIA GPUs need clusters, or their shared memory. sm_80's do anywhere."""
    cases = [(item, item.callspec.params) for item in items if hasattr(item, "callspec")]
    own = [(item, params) for item, params in cases if item.path.parent.name == "library"]
    has_plain_tiles = {item.function for item, params in own if params.get("sm") == 80}
    for item, params in own:
        is_for_later_gpu = item.function in has_plain_tiles and params["sm"] != 80
        if is_for_later_gpu and params.get("device") == "opencl":
            item.add_marker(pytest.mark.skip(reason="its tiles are for a later GPU of NVIDIA's"))
