import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pooch
import pytest

from probegeom.data import public
from probegeom.errors import InputError

FILES = {
    "cities": "statement,label,city\nAb is in X.,1,Ab\nAb is in Y.,0,Ab\n",
    "facts": "statement,label\nGnomes hum.,1\nElves hum.,0\n",
    "neg_facts": "statement,label\nGnomes do not hum.,0\nElves do not hum.,1\n",
    "larger_than": "statement,label,n1,n2\n9 > 10,0,9,10\n10 > 9,1,10,9\n",
    "smaller_than": "statement,label,n1,n2\n9 < 10,1,9,10\n10 < 9,0,10,9\n",
    "logical": "Claim,Negated Claim,Domain\np or not p,p and not p,A\nq is q,q is not q,B\n",
}


@pytest.fixture(autouse=True)
def own_checksums(monkeypatch):
    for name, text in FILES.items():
        monkeypatch.setitem(public._SHA256, name, hashlib.sha256(text.encode()).hexdigest())


@pytest.fixture
def mirror(tmp_path):
    (tmp_path / "deep").mkdir()
    for name, text in FILES.items():
        stem = "claims__logical_gemini_600_full" if name == "logical" else name
        (tmp_path / "deep" / f"{stem}.csv").write_bytes(text.encode())
    return tmp_path


@pytest.fixture
def requested(monkeypatch, tmp_path):
    """The paths asked of a server on loopback, which answers all but one with the facts."""
    paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(404 if "inventors" in self.path else 200)
            self.end_headers()
            self.wfile.write(FILES["facts"].encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(public, "_HOST", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / name)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield paths
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "family", "groups"),
    [
        ("cities", "cities", ["Ab", "Ab"]),
        ("facts", "facts", ["Gnomes hum.", "Elves hum."]),
        ("neg_facts", "facts", ["Gnomes hum.", "Elves hum."]),
        ("smaller_than", "larger_than", ["9/10", "9/10"]),
        ("logical", "logical", ["p or not p", "p or not p", "q is q", "q is q"]),
    ],
)
def test_families_and_groups(mirror, name, family, groups):
    domain = public.public_domain(name, mirror)
    assert (domain.name, domain.family) == (name, family)
    assert [row.group for row in domain.rows] == groups


def test_a_mirror_must_hold_the_pinned_file(mirror):
    (mirror / "deep" / "facts.csv").write_text(FILES["cities"])
    with pytest.raises(InputError, match="checksum"):
        public.public_domain("facts", mirror)
    with pytest.raises(InputError, match=r"No inventors\.csv under data\.mirror"):
        public.public_domain("inventors", mirror)


def test_a_file_is_downloaded_once_from_its_commit(requested, mirror):
    for _ in range(2):
        assert public.public_domain("facts", None) == public.public_domain("facts", mirror)
    commit = "605ef00514415deb4806969a172f6e13e0798df7"
    assert requested == [f"/sciai-lab/Truth_is_Universal/{commit}/datasets/facts.csv"]


@pytest.mark.parametrize(("name", "cause"), [("cities", "checksum"), ("inventors", "HTTPError")])
def test_a_failed_download_points_to_the_mirror(requested, name, cause):
    with pytest.raises(InputError, match=f"{cause}.*data.mirror"):
        public.public_domain(name, None)
