import json
import zipfile

import numpy as np
import pytest

import sheetlab
from sheetlab.errors import InputError
from sheetlab.volumes.read import read_array

torch = pytest.importorskip("torch")

SCAN = np.random.default_rng(0).normal(size=(8, 10, 12)).astype(np.float32)


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layers = torch.nn.Conv3d(1, 4, 3, padding=1), torch.nn.BatchNorm3d(4), torch.nn.ReLU(), torch.nn.Conv3d(4, 2, 1)
        self.layers = torch.nn.Sequential(*layers)
        self.gain = torch.tensor(3.0)  # exported as a constant, not a weight

    def forward(self, scan):
        return self.layers(scan) * self.gain


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return Network().eval()


@pytest.fixture(scope="module")
def folder(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    example = (torch.zeros(1, 1, *SCAN.shape),)
    torch.export.save(torch.export.export(network, example), folder / "fixed.pt2")
    free = [dict.fromkeys([2, 3, 4], torch.export.Dim.DYNAMIC)]
    example = (torch.zeros(1, 1, 5, 6, 7),)
    torch.export.save(torch.export.export(network, example, dynamic_shapes=free), folder / "dynamic.pt2")
    np.save(folder / "scan.npy", SCAN)
    return folder


@pytest.mark.parametrize(("name", "window"), [("fixed.pt2", None), ("dynamic.pt2", SCAN.shape)])
def test_an_exported_network_gives_its_own_answer_without_unpickling(
    network, folder, tmp_path, monkeypatch, name, window
):
    monkeypatch.setattr(torch, "load", lambda *_, **__: pytest.fail("torch.load unpickles"))
    sheetlab.predict(folder / name, folder / "scan.npy", tmp_path, window=window, activation="softmax")
    expected = network(torch.from_numpy(SCAN)[None, None]).softmax(1)[0, 1].detach().numpy()
    np.testing.assert_allclose(read_array(tmp_path / "scan.zarr"), expected, atol=1e-6)


def test_files_that_would_need_unpickling_are_refused(network, folder, tmp_path):
    torch.save(network.state_dict(), tmp_path / "checkpoint.pth")
    torch.save(network.state_dict(), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(folder / "fixed.pt2") as source, zipfile.ZipFile(tmp_path / "marked.pt2", "w") as copy:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith("weights_config.json"):
                config = json.loads(content)
                next(iter(config["config"].values()))["use_pickle"] = True
                content = json.dumps(config)
            copy.writestr(name, content)
    for path in list(tmp_path.iterdir()):
        with pytest.raises(InputError, match=f"{path.name}: .*pickle"):
            sheetlab.predict(path, folder / "scan.npy", tmp_path / "out")


@pytest.mark.parametrize(("options", "message"), [({"window": 6}, "8 x 10 x 12"), ({"devices": "cuda:99"}, "cuda:99")])
def test_a_window_or_device_that_cannot_work(folder, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        sheetlab.predict(folder / "fixed.pt2", folder / "scan.npy", tmp_path, **options)
