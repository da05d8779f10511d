"""Uses a client that was generated from openapi.json, against the server in CAROM_URL. generated_client.rs runs it."""

import importlib
import io
import json
import os
import pkgutil
from pathlib import Path

import carom_client
from carom_client import AuthenticatedClient, models
from carom_client.api.bulk import delete_links, edit_links, read_bulk_job
from carom_client.api.links import create_link, create_links, draw_qr, edit_link, list_links, read_link, read_stats
from carom_client.api.transfer import export, import_
from carom_client.types import File

PAGE = "https://old.example/a"
client = AuthenticatedClient(os.environ["CAROM_URL"], os.environ["CAROM_KEY"], httpx_args={"trust_env": False})

modules = [
    importlib.import_module(found.name) for found in pkgutil.walk_packages(carom_client.__path__, "carom_client.")
]
operations = sum(len(methods) for methods in json.loads(Path("openapi.json").read_text())["paths"].values())
assert sum(hasattr(module, "sync_detailed") for module in modules) == operations

new = models.NewLink(long_url=PAGE, custom_alias="docs/a", tags=["t"], max_clicks=5)
link = create_link.sync(client=client, body=new)
assert link.short_url == "https://go.example/docs/a", link
# A change sends only the fields that it was given.
link = edit_link.sync("docs/a", client=client, body=models.LinkChange(title="Docs"))
assert (link.title, link.tags, link.max_clicks) == ("Docs", ["t"], 5), link
assert read_stats.sync("docs/a", client=client).clicks == 0
assert read_link.sync("unknown", client=client).status == 404

body = models.CreateLinksBody(links=[models.NewLink(long_url=PAGE), models.NewLink(long_url="nonsense")])
made, refused = create_links.sync(client=client, body=body).results
assert isinstance(made, models.Link), made
assert isinstance(refused, models.Problem), refused

line = models.Line(short_code="imported", long_url="https://old.example/imported", tags=["t"])
results = import_.sync(client=client, body=File(io.BytesIO(json.dumps(line.to_dict()).encode()))).results
assert [result.outcome for result in results] == [models.ImportOutcome.CREATED], results
exported = export.sync(client=client)
lines = [models.Line.from_dict(json.loads(text)) for text in exported.payload]
assert [line.short_code for line in lines[-3:]] == ["docs/a", made.short_code, "imported"], lines

assert b"<svg" in draw_qr.sync("docs/a", client=client).payload.read()
png = draw_qr.sync_detailed(
    "docs/a", client=client.with_headers({"Accept": "application/octet-stream"}), format_=models.DrawQrFormat.PNG
)
assert png.parsed.payload.read(4) == b"\x89PNG"
assert png.headers["content-type"] == "application/octet-stream"

tagged = models.BulkFilter(tag="t")
assert delete_links.sync(client=client, body=models.BulkSelection(filter_=tagged, dry_run=True)).matched == 2
change = models.BulkChange(destination_host="new.example", add_tags=["moved"])
job = edit_links.sync(client=client, body=models.BulkEdit(filter_=tagged, set_=change))
while job.state == models.BulkState.RUNNING:
    job = read_bulk_job.sync(job.id, client=client)
assert job.changed == 2, job
moved = list_links.sync(client=client, tag="moved").links
assert [(link.title, link.max_clicks) for link in moved] == [(None, None), ("Docs", 5)], moved
