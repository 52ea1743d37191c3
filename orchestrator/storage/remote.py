"""Keeps an output on S3 or other remote storage, by working on a local copy and sending what changes."""

import _thread
import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.credentials import redact
from orchestrator.errors import UserError
from orchestrator.storage.bucket import Bucket
from orchestrator.storage.lease import Lease
from orchestrator.storage.store import Store, open_store
from orchestrator.storage.transfer import Transfer

SEND_SECONDS = 5.0


def local_copy(output: str) -> Path:
    if "://" not in output:
        return Path(output).expanduser()
    url = urlsplit(output)
    parts = [part for part in url.path.split("/") if part not in ("", ".", "..")]
    return Path("runs", url.scheme, url.hostname or "", *parts)


@contextmanager
def working_copy(output: str, config: Path | None = None) -> Iterator[Store]:
    """If the lease on a remote output is lost, the block is interrupted and UserError raised."""
    with open_store(local_copy(output), config) as store:
        if "://" not in output:
            yield store
            return
        with _explained(
            output, "Check the address, the bucket and the credentials (s3:// needs pinsweep[s3])."
        ):
            bucket = Bucket(output)
            # Some servers make a bucket on the first write to it, and none on a listing.
            bucket.sizes()
            lease = Lease(bucket, store.folder)
            transfer = Transfer(bucket, lease, store)
            lease.take()
            try:
                transfer.fetch()
            except BaseException:
                with suppress(Exception):
                    lease.release()
                raise
        try:
            with _sending(lease, transfer):
                yield store
        finally:
            if lease.lost:
                raise lease.lost from None
            with _explained(output, f"All work is safe in {store.folder}; run the command again to send it."):
                lease.renew()
                transfer.send()
                lease.release()
        if transfer.withheld:
            raise UserError(f"All work is safe in {store.folder}. {bucket.in_the_way(*transfer.withheld)}")


@contextmanager
def _sending(lease: Lease, transfer: Transfer) -> Iterator[None]:
    stop, caller = threading.Event(), threading.current_thread()

    def keep_sending() -> None:
        while not lease.lost and not stop.wait(SEND_SECONDS):
            # An outage must not stop the training, which harms nobody while nothing is sent. The last
            # sending reports one that lasts.
            with suppress(Exception):
                lease.renew()
                transfer.send()
        if not stop.is_set():
            _interrupt(caller)

    thread = threading.Thread(target=keep_sending, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _interrupt(thread: threading.Thread) -> None:
    """As Ctrl-C would, from which a sweep winds down at any moment, even in the middle of a long epoch."""
    if thread is threading.main_thread():
        _thread.interrupt_main()
    else:
        ctypes.pythonapi.PyThreadState_SetAsyncExc(
            ctypes.c_ulong(thread.ident or 0), ctypes.py_object(KeyboardInterrupt)
        )


@contextmanager
def _explained(url: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Each storage client has exceptions of its own.
        raise UserError(redact(f"Cannot use the output {url}: {error}. {remedy}")) from None
