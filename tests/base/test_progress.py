"""Progress in logs, which public stages alone may write."""

from hushtune.base import progress


def test_a_line_is_logged_at_intervals_and_the_listener_hears_every_step(monkeypatch, capsys):
    clock, heard = [0], []
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    log = progress.log_progress("align", lambda *step: heard.append(step))
    for done in range(1, 8):
        clock[0] += progress.LOG_SECONDS / 3
        log("DPO", done, 7)
    assert capsys.readouterr().err.splitlines() == ["align: DPO, 3 of 7", "align: DPO, 6 of 7"]
    assert len(heard) == 7
