"""Change a bundle and its hashes, as someone with intent would."""

import json

from pytest_perfguard.bundle.file_names import file_digest, manifest_digest


def edit_manifest(bundle, change, sign=True):
    manifest = json.loads((bundle / "manifest.json").read_text())
    change(manifest)
    if sign:
        manifest["sha256"] = manifest_digest(manifest)
    (bundle / "manifest.json").write_text(json.dumps(manifest))


def put(bundle, name, data):
    path = bundle / name
    path.unlink(missing_ok=True)
    path.write_bytes(data)
    edit_manifest(bundle, lambda m: m["files"].update({name: {"size": len(data), "sha256": file_digest(path)}}))


def forge(bundle, name, old, new):
    put(bundle, name, (bundle / name).read_bytes().replace(old, new))
