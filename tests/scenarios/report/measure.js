// Measures the page in each frame, with everything unfolded, and leaves the results in an attribute.

function* texts(page) {
  const walker = page.createTreeWalker(page.body, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()); ) {
    const range = page.createRange();
    range.selectNode(node);
    const box = range.getBoundingClientRect(), parent = node.parentElement;
    if (!node.data.trim() || !box.width) continue;
    const scale = parent.getScreenCTM?.().a ?? 1;
    const limits = (parent.closest("svg") ?? page.documentElement).getBoundingClientRect();
    yield {
      text: node.data,
      size: scale * parseFloat(page.defaultView.getComputedStyle(parent).fontSize),
      cutOff: box.left < limits.left - 1 || box.right > limits.right + 1,
    };
  }
}

function atBothEnds(slider) {
  const figure = slider.closest("figure");
  return [slider.min, slider.max].map(position => {
    slider.value = position;
    slider.dispatchEvent(new Event("input"));
    return {
      pictures: [...figure.querySelectorAll("img")].filter(img => img.offsetHeight).map(img => img.src),
      size: [figure.querySelector("img")?.width, figure.querySelector("img")?.height],
      caption: figure.querySelector("output").value,
      cursor: figure.parentElement.querySelector(".cursor")?.getBBox().x,
    };
  });
}

function measure(view) {
  const page = view.document, root = page.documentElement;
  const all = selector => [...page.querySelectorAll(selector)];
  root.style.scrollbarWidth = "none";  // a phone's takes no room
  all("details").forEach(folded => { folded.open = true; });
  const found = [...texts(page)];
  return {
    width: view.innerWidth,
    sidewaysScroll: root.scrollWidth - root.clientWidth,
    cutOff: found.filter(each => each.cutOff).map(each => each.text),
    smallestText: Math.min(...found.map(each => each.size)),
    figureScales: all("picture img").map(img => img.width / img.naturalWidth),
    titles: [page.title, page.querySelector("h1")?.textContent],
    sliders: Object.fromEntries(all("input").map(slider => [slider.ariaLabel, atBothEnds(slider)])),
    fetched: view.performance.getEntriesByType("resource").map(entry => entry.name),
  };
}

addEventListener("load", () => {
  const frames = [...document.querySelectorAll("iframe")];
  const seen = frames.map(frame => [frame.name, measure(frame.contentWindow)]);
  document.body.dataset.seen = JSON.stringify(Object.fromEntries(seen));
});
