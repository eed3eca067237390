import numpy as np

import evocell

MARKUP_NAME = "=1+1<img src=x onerror=alert(1)>" + "W" * 40


def test_names_stay_text_and_fit_a_phone(browser, make_images, tmp_path):
    images, labels = make_images(90)
    labels = np.where(labels == "checkered", MARKUP_NAME, labels)
    labels[1] = MARKUP_NAME
    images[3] = images[0]
    evocell.audit((images, labels), out=tmp_path, time="1h", quiet=True)
    assert f",'{MARKUP_NAME},horizontal," in (tmp_path / "audit.csv").read_text()

    page = browser.new_page(viewport={"width": 390, "height": 800})
    events = []
    for event_name in ("console", "pageerror", "dialog"):
        page.on(event_name, lambda event: events.append(event))
    page.goto((tmp_path / "audit.html").as_uri())
    assert MARKUP_NAME in page.inner_text("#label-errors figcaption")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#label-errors img").first.bounding_box()["width"] >= 160
    assert events == []
