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


class Named(Network):
    def forward(self, scan):
        logits = self.layers(scan) + torch.zeros(1, device=scan.device)
        return {"aux": -logits, "out": logits}


def test_named_outputs_exported_on_a_gpu(folder, tmp_path):
    network = Named().eval()
    torch.export.save(torch.export.export(network, (torch.zeros(1, 1, *SCAN.shape),)), tmp_path / "cpu.pt2")
    with zipfile.ZipFile(tmp_path / "cpu.pt2") as source, zipfile.ZipFile(tmp_path / "gpu.pt2", "w") as copy:
        for name in source.namelist():
            content = source.read(name).replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')
            assert not name.endswith("model.json") or b"cuda" in content
            copy.writestr(name, content)
    sheetlab.predict(tmp_path / "gpu.pt2", folder / "scan.npy", tmp_path, activation="softmax")
    expected = network(torch.from_numpy(SCAN)[None, None])["out"].softmax(1)[0, 1].detach().numpy()
    np.testing.assert_allclose(read_array(tmp_path / "scan.zarr"), expected, atol=1e-6)


@pytest.mark.parametrize("layer", [torch.nn.Dropout(), torch.nn.Dropout3d(), torch.nn.BatchNorm3d(1)])
def test_an_export_made_in_training_mode_is_refused(folder, tmp_path, layer):
    network, example = torch.nn.Sequential(torch.nn.InstanceNorm3d(1), layer), (torch.zeros(1, 1, *SCAN.shape),)
    torch.export.save(torch.export.export(network.train(), example), tmp_path / "train.pt2")
    torch.export.save(torch.export.export(network.eval(), example), tmp_path / "eval.pt2")
    with pytest.raises(InputError, match=r"train\.pt2: was exported in training mode"):
        sheetlab.predict(tmp_path / "train.pt2", folder / "scan.npy", tmp_path, activation="sigmoid")
    assert sheetlab.predict(tmp_path / "eval.pt2", folder / "scan.npy", tmp_path, activation="sigmoid").written
