"""Stores over HTTP and S3, from real servers on loopback."""

import json
import os
import zlib
from base64 import b64encode
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from scrolls import chain, field, in_blocks, read, store
from servers import serving

import sheetlab
from sheetlab import InputError
from sheetlab.scroll import grid, source
from sheetlab.scroll.passes import Work
from sheetlab.volumes import transport

VALUES = field(0, (30, 40, 60), 2)
VALUES[:, :, 40:] = 0
EXPECTED = sheetlab.load_strategy("public_notebook")(VALUES)


@pytest.fixture
def server(in_scratch, monkeypatch):
    monkeypatch.setattr(transport, "RETRY_SECONDS", (0,) * 4)
    group = zarr.create_group("site/p.zarr", zarr_format=2)
    for name in "0", "1":
        group.create_array(name, data=VALUES if name == "0" else VALUES[::2, ::2, ::2], chunks=(20, 20, 20))
    Path("site/p.zarr/meta.json").write_text('{"voxelsize": 7.91}')
    with serving("site") as running:
        yield running


def files(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def is_chunk(key):
    return key[-1].isdigit()


def test_one_command_gives_the_local_result_through_dropped_connections_and_500s(server, cli):
    faults = [500, "half a body", "no answer", 503, 429]
    server.fault = lambda key, attempt: faults[(zlib.crc32(key.encode()) + attempt) % 5] if attempt % 3 else None
    for where, out in ("site", "local"), (server.url, "remote"):
        done = cli(
            "apply",
            f"{where}/p.zarr",
            "--strategy",
            "public_notebook",
            "--out",
            f"{out}/m.zarr",
            "--block",
            25,
            "--workers",
            0,
        )
        assert done.returncode == 0, done.stderr
    assert files("remote/m.zarr") == files("local/m.zarr")
    assert np.array_equal(read("remote/m.zarr"), EXPECTED)
    assert json.loads(Path("remote/m.zarr/meta.json").read_text())["voxelsize"] == 7.91
    assert max(count for key, count in server.requests.items() if is_chunk(key)) == 3  # none was downloaded twice


def test_windows_give_the_local_result(server, monkeypatch):
    monkeypatch.setattr(grid, "WINDOW", 30)
    monkeypatch.setattr(grid, "MARGIN", 4)
    strategy = chain("threshold", ("keep_top_k", {"k": 1}), "edge_spanning_filter")
    local = in_blocks("site/p.zarr", strategy, 30)
    assert local.any()
    assert np.array_equal(in_blocks(f"{server.url}/p.zarr", strategy, 30), local)


def test_a_small_store_runs_in_memory_and_a_worker_reads_one_too(server):
    sheetlab.apply(f"{server.url}/p.zarr", "public_notebook", "m.tif")
    assert np.array_equal(tifffile.imread("m.tif"), EXPECTED)
    assert np.array_equal(in_blocks(f"{server.url}/p.zarr/", "public_notebook", 60, workers=1), EXPECTED)


@pytest.mark.parametrize("fault", [500, 403, 401, 410, "half a body", "no answer"])
def test_a_servers_error_is_never_an_absent_chunk_and_the_job_resumes(server, fault, capsys):
    server.fault = lambda key, _: fault if key == "p.zarr/0/1.1.1" else None
    with pytest.raises(InputError, match=rf"^{server.url}/p\.zarr: .* 0/1\.1\.1[^\n]*$"):
        in_blocks(f"{server.url}/p.zarr", "public_notebook", 20, encoding="uint8")
    assert not Path("out.zarr").exists()
    server.fault = lambda *_: None
    assert np.array_equal(in_blocks(f"{server.url}/p.zarr", "public_notebook", 20, encoding="uint8"), EXPECTED)
    assert "Resuming" in capsys.readouterr().err


def test_a_store_that_changed_on_the_server_is_not_resumed(server):
    server.fault = lambda key, _: 500 if key == "p.zarr/0/1.1.1" else None
    with pytest.raises(InputError, match="could not download"):
        in_blocks(f"{server.url}/p.zarr", "raw", 20, encoding="uint8")
    server.fault = lambda *_: None
    zarr.open_array("site/p.zarr/0", mode="r+")[0, 0, 0] = 7
    with pytest.raises(InputError, match="different input"):
        in_blocks(f"{server.url}/p.zarr", "raw", 20, encoding="uint8")


def test_shards_and_nested_chunks_that_are_not_declared(server):
    store("site/sharded.zarr", VALUES, 10, shards=(20, 20, 20))
    store("site/nested.zarr", VALUES, 20, zarr_format=2, chunk_key_encoding={"name": "v2", "separator": "/"})
    metadata = json.loads(Path("site/nested.zarr/.zarray").read_text())
    del metadata["dimension_separator"]
    Path("site/nested.zarr/.zarray").write_text(json.dumps(metadata))
    for name in "sharded", "nested":
        assert np.array_equal(in_blocks(f"{server.url}/{name}.zarr", "raw", 60), VALUES > 127)


def test_reading_ahead_and_the_downloads_are_bounded(server, monkeypatch):
    store("site/fine.zarr", VALUES, 10)
    monkeypatch.setattr(source, "_PIECE", 10)
    server.delay = 0.05
    in_blocks(f"{server.url}/fine.zarr", "raw", 60, encoding="uint8")
    assert 1 < server.most_active <= 16
    Path("cache").mkdir()
    for age in range(5):
        Path(f"cache/{age}").write_bytes(bytes(10_000))
        os.utime(f"cache/{age}", (1000 - age,) * 2)
    monkeypatch.setattr(transport, "MAX_CACHE_BYTES", 25_000)
    transport.trim_cache(Path("cache"))
    assert sorted(path.name for path in Path("cache").iterdir()) == ["0", "1"]


def test_a_password_is_sent_but_never_shown_or_stored(server, cli):
    address = server.url.replace("//", "//reader:s3cr%40t@")
    done = cli("apply", f"{address}/p.zarr", "--strategy", "raw", "--out", "out/m.zarr", "--block", 60, "--workers", 0)
    missing = cli("apply", f"{address}/typo.zarr", "--strategy", "raw", "--out", "out/n.zarr")
    assert server.logins == {f"Basic {b64encode(b'reader:s3cr@t').decode()}"}
    assert (done.returncode, missing.returncode) == (0, 1)
    assert f"{server.url}/typo.zarr: the server has no zarr store" in missing.stderr
    assert "s3cr" not in done.stdout + done.stderr + missing.stderr
    assert b"s3cr" not in b"".join(files("out").values())


def test_other_commands_say_that_they_read_no_address(cli):
    assert "only apply, sheets and analyze" in cli("score", "http://127.0.0.1:1/p.zarr", ".").stderr


def test_s3_with_keys_and_without(in_scratch, monkeypatch):
    import boto3
    from moto.server import ThreadedMotoServer

    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    try:
        endpoint = f"http://127.0.0.1:{s3.get_host_and_port()[1]}"
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy"}
        for name, value in {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_METADATA_ENDPOINT": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            monkeypatch.setenv(name, value)
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, **{key.lower(): value for key, value in keys.items()}
        )
        client.create_bucket(Bucket="scrolls", ACL="public-read")
        for name, content in files(store("p.zarr", VALUES, 20, zarr_format=2)).items():
            for folder, access in ("open", "public-read"), ("closed", "private"):
                client.put_object(Bucket="scrolls", Key=f"{folder}/p.zarr/{name}", Body=content, ACL=access)

        visits, run = [], Work.run
        monkeypatch.setattr(Work, "run", lambda work, index, *rest: visits.append(index) or run(work, index, *rest))
        assert np.array_equal(in_blocks("s3://scrolls/open/p.zarr", "raw", 20), VALUES > 127)
        assert len(visits) == 8  # of 12: the listing shows that the rest have no chunk
        with pytest.raises(InputError, match=r"denies access.*AWS_ACCESS_KEY_ID"):
            in_blocks("s3://scrolls/closed/p.zarr", "raw", 20)
        for name, value in keys.items():
            monkeypatch.setenv(name, value)
        assert np.array_equal(in_blocks("s3://scrolls/closed/p.zarr", "public_notebook", 60), EXPECTED)
    finally:
        s3.stop()
