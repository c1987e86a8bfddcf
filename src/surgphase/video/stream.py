"""Samples from a camera or a stream URL, kept current and carried across breaks."""

import errno
import io
import re
import ssl
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import av
from av.container import InputContainer
lazy import httpx

from surgphase.config.sections import VideoSettings
from surgphase.errors import UserError
from surgphase.video.decode.clock import Packet, container_name
from surgphase.video.decode.track import Track, area, demux, video_stream
from surgphase.video.faults import INPUT_ERRORS
from surgphase.video.recording import UNMASKED, Masking, Unusable
from surgphase.video.sampling import Sample, Sampler

_URL = re.compile(r"([a-z][a-z0-9+.-]*)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_NETWORK = {
    # Without `file`, so that a playlist cannot point at this machine's disks.
    "protocol_whitelist": "http,https,httpproxy,tcp,tls,udp,rtp,srtp,rtmp,rtmps,srt,crypto",
    "rtsp_flags": "prefer_tcp",
    "overrun_nonfatal": "1",
    "analyzeduration": str(av.time_base // 2),
    "tls_verify": "1",
}
_TLS = re.compile(r"(https|rtsps|rtmps|tls)://", re.IGNORECASE)
_UNTRUSTED = (
    "its certificate was refused, or TLS failed. The certificate must name that host. If your "
    "hospital or the device signed it, give theirs as --ca-file (ca_file in Python)"
)


_BREAKS: tuple[type[av.FFmpegError | TimeoutError], ...] = (*INPUT_ERRORS, TimeoutError)
_HLS_MARK = b"#EXTM3U"
_PLAYLISTS = {"hls", "dash", "sdp"}  # Their size is that of the list, not of the video.
_END_SLACK_SECONDS = 0.5
_OUTRUN_SECONDS = 2.0


GIVE_UP_SECONDS = 300.0

_SILENCE_SECONDS = 10.0  # With no picture for this long, a source has stalled.
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_CLOSING_SECONDS = 2.0  # A program that exits while a thread still decodes can crash.
_FINITE_ATTEMPTS = 3
_ONE_THREAD_PIXELS = 1920 * 1200  # More threads decode faster, but each holds a frame back.


def is_live_source(source: str) -> bool:
    """Whether `source` names a camera or a stream, and not a file or a folder of frames."""
    if _URL.match(source):
        return True
    path = Path(source)
    if path.exists():
        return path.is_char_device()
    return source.isdecimal() or source.startswith(("/dev/", "video="))


def describe(source: str) -> str:
    """A name that is safe to print. A URL's user, path and query may all hold a password."""
    if not (url := _URL.match(source)):
        return f"camera {source.rpartition('@')[2]}"
    if "@" in url[3]:  # A password with a slash in it: where it ends is anyone's guess.
        return f"the {url[1]} stream"
    return f"{url[1]}://{url[2].rpartition('@')[2]}"


def _authorities(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise UserError(
            f"cannot read the certificates in {ca_file}: {error.strerror}. Give a PEM file, which "
            "holds the line -----BEGIN CERTIFICATE-----."
        ) from None


def open_source(source: str, timeout: float, ca_file: str | None = None) -> InputContainer:
    driver, options = None, {}
    if _URL.match(source):
        # PyAV's own TLS library does not know where this system keeps its authorities.
        ca_file = ca_file or ssl.get_default_verify_paths().cafile
        options = _NETWORK | ({"ca_file": ca_file} if ca_file else {})
    elif sys.platform == "darwin":
        driver, options = "avfoundation", {"framerate": "30"}
    elif sys.platform == "win32":
        driver = "dshow"
    else:
        driver, source = "v4l2", f"/dev/video{source}" if source.isdecimal() else source
    # Opening may have to wait for a keyframe as well.
    opened = partial(av.open, mode="r", timeout=(2 * timeout, timeout))
    if source.lower().startswith("https://"):
        trusted = _authorities(ca_file)
        # FFmpeg would verify a playlist's parts without `ca_file`, so they are fetched here.
        if playlist := _playlist(trusted, timeout, source):
            return opened(
                playlist,
                format="hls",
                options=options | {"http_persistent": "0"},
                io_open=lambda url, _, wanted: io.BytesIO(_fetch(trusted, timeout, url, wanted)),
            )
    return opened(source, format=driver, options=options)


def _playlist(trusted: ssl.SSLContext, timeout: float, url: str) -> str | None:
    """If `url` leads to an HLS playlist, its final address, from which the names in it count."""
    with (
        suppress(httpx.HTTPError, httpx.InvalidURL),  # FFmpeg then says what is wrong.
        httpx.stream("GET", url, verify=trusted, timeout=timeout, follow_redirects=True) as reply,
    ):
        if next(reply.iter_bytes(len(_HLS_MARK)), None) == _HLS_MARK:
            return str(reply.url)
    return None


def _fetch(trusted: ssl.SSLContext, timeout: float, url: str, options: dict[str, str]) -> bytes:
    """Raises Break."""
    headers = {}
    if "end_offset" in options:
        headers["Range"] = f"bytes={options['offset']}-{int(options['end_offset']) - 1}"
    try:
        reply = httpx.get(
            url, headers=headers, verify=trusted, timeout=timeout, follow_redirects=True
        )
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        refused = "CERTIFICATE_VERIFY_FAILED" in str(error)
        raise Break(_UNTRUSTED if refused else "a part of it could not be fetched") from None
    if not reply.is_success:
        raise Break(f"a part of it got the answer {reply.status_code}")
    return reply.content


class Break(Exception):
    """Its message is the cause, and never holds the URL."""


class Connection:
    def __init__(
        self, container: InputContainer, silence: float, stop: threading.Event, track: int | None
    ) -> None:
        self._container, self._silence, self._stop = container, silence, stop
        self.stream = video_stream(container, track)
        self._sized = bool(container.size) and container_name(self.stream) not in _PLAYLISTS
        self._stated = (container.duration or 0) / av.time_base
        if container_name(self.stream) == "mov" and not self.stream.frames:
            self._stated = 0  # It counts only the fragments seen so far.
        self._furthest = 0.0
        self._deadline = time.monotonic() + 2 * silence
        self.heard_at = 0.0
        """When the last packet of video arrived."""
        self.cause: str | None = None
        """Why a live source's packets ended."""

    @property
    def finite(self) -> bool:
        """Whether it states its size, or a duration that it has not outrun."""
        return self._sized or (self._stated > 0 and self._furthest < self._stated + _OUTRUN_SECONDS)

    def saw_picture(self) -> None:
        self._deadline = time.monotonic() + self._silence

    def packets(self) -> Iterator[Packet]:
        """Raises Break if a finite source stops early, so that no incomplete frame is shown."""
        cause = "it closed the connection"
        try:
            yield from self._read()
            whole = self._sized
        except _BREAKS as error:
            whole, cause = False, _cause(error, self._silence)
        if self._sized and container_name(self.stream) == "mov" and not self.heard_at:
            cause += " (an MP4 needs its index at the start, or a server that can send ranges)"
        if not self.finite:
            self.cause = cause
        elif not whole and (self._sized or self._furthest < self._stated - _END_SLACK_SECONDS):
            raise Break(cause)

    def _read(self) -> Iterator[Packet]:
        """Looks at every stream, since sound may go on when the picture has stopped."""
        start = (self._container.start_time or 0) / av.time_base
        for packet in demux(self._container):
            if self._stop.is_set():
                raise Break("it was closed here")
            if time.monotonic() > self._deadline:
                raise TimeoutError
            if self.finite and packet.is_corrupt and container_name(self.stream) == "mov":
                raise Break("it sent only part of a frame")
            if self._stated and packet.pts is not None:
                end = (packet.pts + (packet.duration or 0)) * packet.time_base
                self._furthest = max(self._furthest, end - start)
            if packet.stream_index == self.stream.index:
                self.heard_at = time.monotonic()
                yield packet


@contextmanager
def connect(
    source: str, silence: float, stop: threading.Event, ca_file: str | None, track: int | None
) -> Iterator[Connection]:
    """`silence` is the seconds with no picture that count as a stall. Raises Break."""
    try:
        container = open_source(source, silence, ca_file)
    except INPUT_ERRORS as error:
        # It is all that FFmpeg says of a refused certificate.
        refused = _TLS.match(source) and error.errno == errno.EIO
        raise Break(_UNTRUSTED if refused else _cause(error, silence)) from None
    with container:
        try:
            yield Connection(container, silence, stop, track)
        except Unusable as error:
            raise Break(f"it {str(error).partition('.')[0]}") from None


def _cause(error: av.FFmpegError | TimeoutError, silence: float) -> str:
    if isinstance(error, av.ExitError | TimeoutError):
        return f"no picture came for {silence:g} s"
    if isinstance(error, av.ProtocolNotFoundError):
        return "this build of PyAV lacks that protocol"
    return str(error.strerror)


def watch(
    source: str,
    settings: VideoSettings,
    notify: Callable[[str], None],
    give_up_after: float = GIVE_UP_SECONDS,
    ca_file: str | None = None,
    track: int | None = None,
    masking: Masking = UNMASKED,
) -> Generator[Sample]:
    """Yield the newest sample each time one is asked for. `notify` runs in the caller's thread.

    A source that states its size or duration is finite: it loses no sample, and it ends. Any
    other is live, and its end is a break. Raises UserError if the source cannot be opened at
    first, or gives no picture for `give_up_after` seconds. The authorities in `ca_file` take the
    place of the system's.
    """
    if ca_file:
        _authorities(ca_file)
    mailbox = _Mailbox()
    reader = _Reader(source, settings, mailbox, give_up_after, ca_file, track, masking)
    (thread := threading.Thread(target=reader.run, daemon=True)).start()
    try:
        while (letter := mailbox.take()) is not None:
            if isinstance(letter, Exception):
                raise letter
            if isinstance(letter, str):
                notify(letter)
            else:
                yield letter
    finally:
        mailbox.close()
        thread.join(_CLOSING_SECONDS)


class _Mailbox:
    """Holds one sample at most, in order with the messages. None marks the end."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._changed = threading.Condition()
        self._letters: deque[Sample | str | Exception | None] = deque(maxlen=100)

    def post(self, letter: Sample | str | Exception | None, *, wait: bool = False) -> None:
        with self._changed:
            if wait:
                self._changed.wait_for(lambda: not self._letters or self.closed.is_set())
            if isinstance(letter, Sample):
                for stale in [old for old in self._letters if isinstance(old, Sample)]:
                    self._letters.remove(stale)
            self._letters.append(letter)
            self._changed.notify_all()

    def take(self) -> Sample | str | Exception | None:
        with self._changed:
            self._changed.wait_for(lambda: self._letters)
            self._changed.notify_all()
            return self._letters.popleft()

    def close(self) -> None:
        with self._changed:
            self.closed.set()
            self._changed.notify_all()


class _Reader:
    def __init__(
        self,
        source: str,
        settings: VideoSettings,
        mailbox: _Mailbox,
        give_up_after: float,
        ca_file: str | None,
        track: int | None,
        masking: Masking,
    ) -> None:
        self._source, self._name, self._ca_file = source, describe(source), ca_file
        self._mailbox, self._give_up_after, self._track = mailbox, give_up_after, track
        self._silence = min(_SILENCE_SECONDS, settings.stall_seconds)
        self._sampler = Sampler(settings, masking)
        self._finite = False
        self._broken = False
        self._reached: float | None = None  # The latest frame's time on the recording's clock,
        self._reached_at = 0.0  # and when it arrived, on this machine's.

    def run(self) -> None:
        try:
            self._reconnect_until_the_end()
            self._mailbox.post(None)
        except Exception as error:
            self._mailbox.post(error)

    def _reconnect_until_the_end(self) -> None:
        failures = 0
        while cause := self._attempt():
            if self._mailbox.closed.is_set():
                return
            if self._reached is None:
                raise UserError(f"cannot open {self._name}: {cause}. Check the source.")
            if not self._broken:
                self._broken, failures = True, 0
                self._mailbox.post(
                    f"lost {self._name} at {max(0, self._reached):.0f} s: {cause}. Reconnecting."
                )
            failures += 1
            lost = time.monotonic() - self._reached_at
            if failures > _FINITE_ATTEMPTS if self._finite else lost > self._give_up_after:
                raise UserError(
                    f"gave up on {self._name} after {lost:.0f} s with no picture: {cause}."
                )
            if self._mailbox.closed.wait(min(_FIRST_PAUSE * 2 ** min(failures, 9), _LONGEST_PAUSE)):
                return

    def _attempt(self) -> str | None:
        """Connect and play. Returns the cause of a break, or None at the proper end."""
        try:
            with connect(
                self._source, self._silence, self._mailbox.closed, self._ca_file, self._track
            ) as connection:
                self._play(connection)
                return connection.cause
        except Break as error:
            return str(error)

    def _play(self, connection: Connection) -> None:
        stream = connection.stream
        track = Track(
            stream,
            connection.packets(),
            threads=connection.finite or area(stream) > _ONE_THREAD_PIXELS,
            arrival=None if connection.finite else time.monotonic,
        )
        # A finite source plays again from its start, and what was seen before is passed over.
        start = 0.0
        if self._reached is not None and not self._finite:
            start = self._reached + time.monotonic() - self._reached_at
            self._sampler.skip_to(start)
        for shown in track.frames(start):
            if self._reached is None or shown.time > self._reached:
                if self._broken:
                    self._mailbox.post(f"{self._name} is back, at {shown.time:.0f} s.")
                self._finite, self._broken = connection.finite and not start, False
                self._reached, self._reached_at = shown.time, connection.heard_at
                self._post(self._sampler.show(shown))
            connection.saw_picture()
        self._post(self._sampler.until(start + track.duration))

    def _post(self, samples: Iterator[Sample]) -> None:
        for sample in samples:
            self._mailbox.post(sample, wait=self._finite)
