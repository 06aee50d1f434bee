"""Each epoch's scores for TensorBoard, written as it ends."""

import time
from collections.abc import Sequence
from pathlib import Path


def log_epochs(folder: Path, epochs: Sequence[dict[str, float | None]]) -> None:
    """Write those that the folder lacks. Each has a file, so resuming and reuse need no state."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import Summary

    folder.mkdir(parents=True, exist_ok=True)
    for step, scores in enumerate(epochs, 1):
        if not (path := folder / f"events.out.tfevents.{step:06}").exists():
            values = [
                Summary.Value(tag=name.replace("_", "/"), simple_value=value)
                for name, value in scores.items()
                if value is not None
            ]
            event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
            writer = RecordWriter(str(path.absolute()))
            writer.write(event.SerializeToString())
            writer.close()
