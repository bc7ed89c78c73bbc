// Cuts the three views from the pictures of the slices, which are all that the page holds.
addEventListener("load", () => {
  const volume = document.querySelector(".volume"), views = [...volume.querySelectorAll(".view")];
  const sliders = views.map(view => view.querySelector("input"));
  const counts = sliders.map(slider => Number(slider.max) + 1);
  const tiles = [...volume.querySelectorAll(".sheet figure")];
  const layers = [".sheet img", ".maps img"].map(name => [...volume.querySelectorAll(name)]);
  const planes = [[1, 2], [0, 2], [0, 1]];  // the axes that run down and across each view

  function section(slices, axis, place) {
    if (axis == 0) return slices[place].src;
    const canvas = document.createElement("canvas"), [, rows, cols] = counts;
    [canvas.height, canvas.width] = planes[axis].map(along => counts[along]);
    const pen = canvas.getContext("2d");
    pen.imageSmoothingEnabled = false;
    if (axis == 2) pen.setTransform(0, 1, 1, 0, 0, 0);  // a column of each slice becomes a row
    slices.forEach((slice, k) => {
      if (axis == 1) pen.drawImage(slice, 0, place, cols, 1, 0, k, cols, 1);
      else pen.drawImage(slice, place, 0, 1, rows, k, 0, 1, rows);
    });
    return canvas.toDataURL();
  }

  function mark() {
    const along = axis => `${100 * (sliders[axis].valueAsNumber + 0.5) / counts[axis]}%`;
    views.forEach((view, axis) => {
      view.querySelector(".level").style.top = along(planes[axis][0]);
      view.querySelector(".plumb").style.left = along(planes[axis][1]);
    });
  }

  function move(axis, wanted) {
    const view = views[axis], {start, step} = view.dataset;
    sliders[axis].value = wanted;
    const place = sliders[axis].valueAsNumber;
    view.querySelectorAll("img").forEach((img, k) => { img.src = section(layers[k], axis, place); });
    view.querySelector("output").value = axis ? +start + step * place : tiles[place].textContent;
    mark();
  }

  views.forEach((view, axis) => {
    sliders[axis].addEventListener("input", () => move(axis, sliders[axis].value));
    view.querySelector(".section").addEventListener("click", event => {
      const box = event.currentTarget.getBoundingClientRect(), [down, across] = planes[axis];
      move(down, Math.floor(counts[down] * (event.clientY - box.top) / box.height));
      move(across, Math.floor(counts[across] * (event.clientX - box.left) / box.width));
    });
  });
  tiles.forEach((tile, k) => tile.addEventListener("click", () => {
    move(0, k);
    views[0].scrollIntoView({block: "nearest"});
  }));
  volume.querySelector(".tint input")?.addEventListener("input", ({target}) => {
    volume.style.setProperty("--map", target.value / 100);
    volume.querySelector(".tint output").value = `${target.value}%`;
  });
  mark();
});
