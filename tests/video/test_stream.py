import io
import math
import re
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from itertools import count, pairwise

import av
import numpy as np
import pytest
from loopback import send, serving
from PIL import Image
from timed_videos import number_in, picture, recording, settings, write_video

from surgphase.errors import UserError
from surgphase.video import stream
from surgphase.video.decode.reader import sample
from surgphase.video.stream import describe, is_live_source, watch

FASTSTART = {"movflags": "faststart"}


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda *handlers: stack.enter_context(serving(*handlers))


def http(body, length=None, kind="video/mp4"):
    def handler(connection):
        connection.recv(65536)
        size = f"Content-Length: {length}\r\n" if length else ""
        head = f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n{size}Connection: close\r\n\r\n"
        connection.sendall(head.encode() + body)

    return handler


@pytest.mark.parametrize(
    ("name", "options", "sized"),
    [("a.mp4", FASTSTART, True), ("a.mp4", FASTSTART, False), ("a.ts", {}, True)],
)
def test_a_finite_source_loses_nothing_and_ends(tmp_path, serve, name, options, sized):
    path = write_video(tmp_path / name, 100, container_options=options)
    data, messages, samples = path.read_bytes(), [], []
    address = serve(http(data, len(data) if sized else None))
    for taken in watch(f"http://{address}/{name}", settings(fps=5), messages.append):
        samples.append(taken)
        time.sleep(0.005)
    assert samples == list(sample(recording(path), settings(fps=5)))
    assert messages == []


@pytest.mark.parametrize(("name", "options"), [("a.mp4", FASTSTART), ("a.mkv", {}), ("a.ts", {})])
def test_a_finite_source_resumes_where_it_broke(tmp_path, serve, name, options):
    path = write_video(tmp_path / name, 200, container_options=options)
    data, messages = path.read_bytes(), []
    address = serve(http(data[: len(data) * 2 // 3], len(data)), http(data, len(data)))
    samples = list(watch(f"http://{address}/{name}", settings(fps=25), messages.append))
    assert samples == list(sample(recording(path), settings(fps=25)))
    assert "Reconnecting" in messages[0] and "is back" in messages[1]


def test_an_mp4_with_its_index_at_the_end_from_a_server_that_cannot_seek(tmp_path, serve):
    def noise(number):
        return np.random.default_rng(number).integers(0, 255, (96, 128, 3), np.uint8)

    path = write_video(tmp_path / "a.mp4", 400, draw=noise)  # More than FFmpeg keeps in hand
    address = serve(http(path.read_bytes(), path.stat().st_size))
    with pytest.raises(UserError, match="index at the start"):
        next(watch(f"http://{address}/a.mp4", settings(), print))


def test_a_finite_source_that_always_breaks_is_an_error(tmp_path, serve):
    data = write_video(tmp_path / "a.mp4", 100, container_options=FASTSTART).read_bytes()
    half = data[: len(data) // 2]
    address = serve(*[http(half, len(half))] * 9)
    with pytest.raises(UserError, match="gave up"):
        list(watch(f"http://{address}/a.mp4", settings(), lambda _: None))


def test_a_slow_consumer_gets_the_newest_sample(tmp_path, serve):
    reconnected = threading.Event()
    data = write_video(tmp_path / "a.ts", 200).read_bytes()
    address = serve(send(data), lambda _: reconnected.set())
    with closing(watch(f"tcp://{address}", settings(fps=5), lambda _: None)) as samples:
        taken = [next(samples)]
        assert reconnected.wait(60)
        if taken[0].time < 7.8:
            taken.append(next(samples))
    assert taken[-1].time == 7.8
    assert [number_in(s.jpeg) for s in taken] == [round(s.time * 25) for s in taken]


@pytest.mark.parametrize("stalls", [False, True])
def test_the_clock_runs_on_through_a_break(tmp_path, serve, stalls):
    one = write_video(tmp_path / "1.ts", 50).read_bytes()
    two = write_video(tmp_path / "2.ts", 50, first=500).read_bytes()
    messages, samples, pause = [], [], 0.7

    def first(connection):
        connection.sendall(one)
        if stalls:
            connection.recv(1)

    def second(connection):
        time.sleep(0 if stalls else pause)
        connection.sendall(two)

    video = settings(fps=25, stall_seconds=pause if stalls else 60)
    with closing(watch(f"tcp://{serve(first, second)}", video, messages.append, 60)) as live:
        while not samples or number_in(samples[-1].jpeg) != 549:
            samples.append(next(live))
    assert ("no picture came" if stalls else "closed the connection") in messages[0]
    assert "is back" in messages[1]
    assert all(earlier.time < later.time for earlier, later in pairwise(samples))
    assert all(s.time == round(s.time * 25) / 25 for s in samples)
    assert samples[-1].time >= 1.6 + pause + 1.96


def rtsp_camera(path):
    """Answers a client's requests, then sends the video as RTP within the same connection."""

    class Interleaved:
        def __init__(self, connection):
            self.connection = connection

        def write(self, data):
            is_control = 200 <= data[1] <= 204
            self.connection.sendall(b"$" + bytes([is_control]) + len(data).to_bytes(2) + data)

    def handler(connection):
        session = "v=0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\n"
        request = ""
        while not request.startswith("PLAY"):
            request = connection.recv(65536).decode()
            body = session if request.startswith("DESCRIBE") else ""
            head = [
                "RTSP/1.0 200 OK",
                re.search(r"CSeq: \d+", request)[0],
                "Session: 1",
                "Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
                f"Content-Length: {len(body)}",
            ]
            connection.sendall("\r\n".join([*head, "", body]).encode())
        with (
            av.open(path) as source,
            av.open(Interleaved(connection), "w", "rtp", {"packetsize": "1400"}) as output,
        ):
            copy = output.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    packet.stream = copy
                    output.mux(packet)

    return handler


def test_rtsp(tmp_path, serve):
    camera = rtsp_camera(write_video(tmp_path / "a.ts", 100, options={"bf": "0"}))
    samples, messages = [], []
    with pytest.raises(UserError, match="gave up"):
        samples.extend(watch(f"rtsp://{serve(camera)}/a", settings(fps=5), messages.append, 0))
    assert samples[-1].time == 3.8 and "Reconnecting" in messages[0]
    assert [number_in(s.jpeg) for s in samples] == [round(s.time * 25) for s in samples]


@pytest.fixture(scope="module")
def certified(tmp_path_factory):
    """Gives a file that certifies a host, and what makes a handler show it."""
    folder = tmp_path_factory.mktemp("certificates")

    def make(name, host="IP:127.0.0.1"):
        pem, key = folder / f"{name}.pem", folder / f"{name}.key"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj"
        details = [f"/CN={name}", "-addext", f"subjectAltName={host}", "-keyout", key, "-out", pem]
        subprocess.run([*request.split(), *details], check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem, key)

        def secure(handler):
            def wrapped(connection):
                with context.wrap_socket(connection, server_side=True) as tls, suppress(TypeError):
                    handler(tls)  # The camera raises TypeError if no request comes.

            return wrapped

        return str(pem), secure

    return make


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_certificate_must_be_trusted_and_name_the_host(tmp_path, serve, certified, scheme):
    path = write_video(tmp_path / "a.ts", 50, options={"bf": "0"})
    source = rtsp_camera(path) if scheme == "rtsps" else http(path.read_bytes())

    def first(secure, ca_file):
        url = f"{scheme}://{serve(*[secure(source)] * (2 if scheme == 'https' else 1))}/a.ts"
        with closing(watch(url, settings(), print, ca_file=ca_file)) as samples:
            return next(samples)

    (ours, secure), (theirs, elsewhere) = certified("ours"), certified("theirs", "DNS:other")
    taken = first(secure, ours)
    assert number_in(taken.jpeg) == round(taken.time * 25)
    for refused in ((secure, None), (secure, theirs), (elsewhere, theirs)):
        with pytest.raises(UserError, match=r"certificate was refused.*--ca-file"):
            first(*refused)
    for wrong in (path, tmp_path / "absent.pem"):
        with pytest.raises(UserError, match=f"{wrong.name}.*PEM"):
            first(secure, str(wrong))


def test_a_playlists_parts_are_verified_too(tmp_path, serve, certified):
    path = write_video(tmp_path / "a.ts", 100)
    (ours, secure), (_, impostor) = certified("ours"), certified("impostor")

    def samples(showing):
        part = serve(*[showing(http(path.read_bytes(), path.stat().st_size))] * 2)
        lines = ["#EXTM3U", "#EXT-X-TARGETDURATION:4", "#EXTINF:4,", f"https://{part}/a.ts"]
        text = "\n".join([*lines, "#EXT-X-ENDLIST", ""]).encode()
        address = serve(*[secure(http(text, len(text), "application/vnd.apple.mpegurl"))] * 2)
        return list(watch(f"https://{address}/live", settings(fps=5), print, ca_file=ours))

    assert samples(secure) == list(sample(recording(path), settings(fps=5)))
    with pytest.raises(UserError, match="certificate was refused"):
        samples(impostor)


def test_pictures_without_timestamps_are_timed_by_their_arrival(serve, monkeypatch):
    def camera(connection):
        http(b"", kind="multipart/x-mixed-replace;boundary=frame")(connection)
        for number in range(40):
            jpeg = io.BytesIO()
            Image.fromarray(picture(number)).save(jpeg, "JPEG")
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
            connection.sendall(head.encode() + jpeg.getvalue() + b"\r\n")

    # The clock is read once a picture, so eight arrive a second. FFmpeg would assume 25.
    def track(*arguments, arrival, original=stream.Track, **options):
        return original(*arguments, arrival=arrival and count(100, 1 / 8).__next__, **options)

    monkeypatch.setattr(stream, "Track", track)
    samples = []
    with pytest.raises(UserError, match="gave up"):
        samples.extend(watch(f"http://{serve(camera)}/", settings(fps=2), print, -math.inf))
    assert samples[-1].time == 4.5
    assert [number_in(s.jpeg) for s in samples] == [s.time * 8 for s in samples]


def test_no_message_holds_the_password(tmp_path, serve):
    data = write_video(tmp_path / "a.ts").read_bytes()
    address, messages = serve(http(data)), []
    url = f"http://nurse:s3cret@{address}/s3cret?key=s3cret"
    for reason in ("gave up on", "cannot open"):
        with pytest.raises(UserError, match=f"{reason} http://{address}") as refusal:
            list(watch(url, settings(), messages.append, give_up_after=0.1))
        assert refusal.value.__context__ is None
        messages.append(str(refusal.value))
    assert len(messages) == 3 and not any("s3cret" in message for message in messages)


@pytest.mark.parametrize("password", ["s3cret", "s3@cret", "s3/cret", "s3#cret", "s3?cret"])
def test_names_leave_out_odd_passwords(password):
    for url in (f"rtsp://user:{password}@tower/a", f"rtsp://tower/a?password={password}"):
        assert "s3" not in describe(url) and "cret" not in describe(url)


def test_a_missing_camera(tmp_path):
    with pytest.raises(UserError, match="cannot open camera"):
        next(watch(str(tmp_path / "video9"), settings(), print))


def test_telling_live_sources_from_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "7").mkdir()
    assert all(map(is_live_source, ["0", "/dev/video0", "RTSP://tower/a"]))
    assert not any(map(is_live_source, ["7", "missing.mp4"]))
