"""The example page and a module with relaxed SIMD, in headless Chromium."""

import contextlib
import functools
import http.server
import json
import os
import queue
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorferry
from tensorferry.execute.floating import FloatExecutor

from support import assert_close, need_program

EXAMPLES = Path(__file__).parents[2] / "examples"
DIGITS = EXAMPLES / "digits"
STROKES = {
    0: [(140, 40), (90, 80), (80, 150), (100, 220), (140, 240), (185, 210), (200, 140), (185, 70), (140, 40)],
    3: [(90, 60), (140, 40), (180, 70), (135, 130), (195, 170), (185, 220), (140, 240), (90, 225)],
    7: [(80, 50), (200, 50), (160, 140), (120, 240)],
}
DRIVER = """<!doctype html>
<iframe src="index.html" width="700" height="560"></iframe>
<script type="module">
const report = (result) => fetch("result", { method: "POST", body: JSON.stringify(result) });
try {
  const { strokes, image } = await (await fetch("given.json")).json();
  const element = (id) => frames[0].document.getElementById(id);
  while (!element("clear")?.onclick) await new Promise((resolve) => setTimeout(resolve, 20));
  const answers = strokes.map((points) => {
    element("clear").click();
    const { left, top } = element("pad").getBoundingClientRect();
    points.forEach(([x, y], n) => {
      const where = { clientX: left + x, clientY: top + y, buttons: 1 };
      element("pad").dispatchEvent(new PointerEvent(n ? "pointermove" : "pointerdown", where));
    });
    return element("answer").textContent;
  });
  const load = (await import("./build/relaxed.mjs")).default;
  const [scores] = (await load()).run(Float32Array.from(image));
  report({ answers, scores: [...scores], missing: await load("missing.wasm").catch(String) });
} catch (error) {
  report(String(error));
}
</script>
"""
QUIET = "--disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update"


def result_of(page):
    """What the page posts."""
    results = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            results.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_error(410)

    flags = ["--headless", *QUIET.split(), "--disable-sync", f"--user-data-dir={page.parent / 'profile'}"]
    flags += ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    handler = functools.partial(Handler, directory=page.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        command = [need_program("chromium"), *flags, f"http://127.0.0.1:{server.server_port}/{page.name}"]
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        with subprocess.Popen(command, start_new_session=True) as browser:
            try:
                return results.get(timeout=120)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(browser.pid, signal.SIGKILL)
                server.shutdown()


@pytest.mark.skipif(os.name != "posix", reason="the browser is ended as a process group")
def test_the_page_reads_what_is_drawn(tmp_path):
    site, model = shutil.copytree(EXAMPLES / "browser", tmp_path / "site"), DIGITS / "digits.keras"
    int8 = {"quantize": "int8", "calibration": DIGITS / "calibration.npy"}
    tensorferry.convert(model, site / "build/digits.wasm", verify=False, **int8)
    tensorferry.convert(model, site / "build/relaxed.wasm", cpu="relaxed-simd")
    image = np.load(DIGITS / "test.npz")["x"][:1]
    (site / "given.json").write_text(json.dumps({"strokes": list(STROKES.values()), "image": image.ravel().tolist()}))
    (site / "driver.html").write_text(DRIVER)
    result = result_of(site / "driver.html")
    assert isinstance(result, dict), result
    assert result["answers"] == [f"That looks like {digit}." for digit in STROKES]
    assert_close([np.float32([result["scores"]])], FloatExecutor(tensorferry.load(model)).run([image]), 1e-5)
    assert result["missing"].endswith("/build/missing.wasm: status 404")
