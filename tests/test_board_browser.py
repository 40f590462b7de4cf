"""The board in Chromium: the keyboard, live progress, and what a job's files and other servers may do."""

from board_shop import stock
from boards import board as board
from boards import browser as browser
from boards import page as page
from playwright.sync_api import expect
from web_server import web_server

expect.set_options(timeout=30_000)


def tab_to(page, text):
    for _ in range(80):
        page.keyboard.press("Tab")
        if (
            page.evaluate("() => document.activeElement.ariaLabel ?? document.activeElement.textContent")
            .strip()
            .startswith(text)
        ):
            return
    raise AssertionError(f"Tab never reached {text!r}")


def follow(page, text):
    tab_to(page, text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_it_works_by_keyboard_and_a_jobs_files_run_no_script(board, page):
    stock(board.project)
    page.goto(board.address)
    page.keyboard.press("/")
    page.keyboard.type("report\n")
    expect(page.locator(".lineage")).to_be_visible()
    follow(page, "csvimport, dev-2")
    follow(page, "default")
    tab_to(page, "Rejected rows")
    for text in "oslo", "id < 10":
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("status")).to_have_text("3 rows found.")
    follow(page, "price")
    expect(page.locator("tbody td:nth-of-type(3)")).to_have_text(["74.5", "85.5", "96.5"])
    for link in "Tables", "prices", "Revert to version 1":
        follow(page, link)
    expect(page.get_by_role("status")).to_contain_text("now at version 3")

    for path in "/result/report.html", "/job/dev-3/file/chart.svg":
        page.goto(board.origin + board.prefix + path)
        assert page.evaluate("() => [document.querySelectorAll('script').length, window.ran, origin]") == [
            1,
            None,
            "null",
        ]

    with web_server() as other:
        page.goto(other.serve("/", b"Another local server"))
    assert {request.headers["Cookie"] for request in other.requests} == {None}


def test_progress_moves_without_reloading(board, page):
    steps = board.project.root.parent
    board.project.method(
        "slow",
        f"""
        import subprocess, time

        def synthesis(job):
            for step in 1, 2:
                while subprocess.call(['test', '-e', f'{steps}/step{{step}}']):
                    job.progress(step, 3, 'steps')
                    time.sleep(0.05)
        """,
    )
    board.project.script("urd.build('slow')")
    page.goto(board.address)
    expect(page.get_by_text("Nothing is running.")).to_be_visible()
    build = board.project.start("run")
    for step in 1, 2:
        expect(page.get_by_text(f"{step} of 3 steps")).to_be_visible()
        (steps / f"step{step}").touch()
    assert board.project.finish(build).code == 0
    expect(page.get_by_text("succeeded")).to_be_visible()
