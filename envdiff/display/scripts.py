"""What the page does in the browser."""

# A chart in a folded section has no size yet, so it waits until that opens.
CHARTS = """
function drawCharts() {
  for (const chart of document.querySelectorAll(".chart:not(.drawn, details:not([open]) *)")) {
    chart.classList.add("drawn");
    Plotly.newPlot(chart.firstChild, JSON.parse(chart.lastChild.textContent));
  }
}
drawCharts();
document.addEventListener("toggle", drawCharts, true);
document.addEventListener("sliced", drawCharts);
"""

# One selector turns all the tiles of its dimension. Only the packet that holds the chosen slice is unpacked.
SLICES = """
async function unpack(packet) {
  const bytes = Uint8Array.from(atob(packet), letter => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

for (const selector of document.querySelectorAll(".selector")) {
  const input = selector.querySelector("input"), status = selector.querySelector("output");
  const names = Array.from(input.list.options, option => option.value);
  const tiles = Array.from(document.querySelectorAll(`.sliced[data-selector="${input.list.id}"]`), view => (
    { view, ...JSON.parse(view.nextSibling.textContent) }
  ));
  let current = 0;

  async function choose(position) {
    const chosen = current = (position + names.length) % names.length;
    input.value = input.placeholder = names[chosen];
    status.value = `${(chosen + 1).toLocaleString("en")} of ${names.length.toLocaleString("en")}`;
    for (const { view, slices, packets, perPacket, absent } of tiles) {
      const own = slices.indexOf(chosen);
      const body = own < 0 ? absent : (await unpack(packets[Math.floor(own / perPacket)]))[own % perPacket];
      if (chosen !== current) return;
      for (const plot of view.querySelectorAll(".js-plotly-plot")) Plotly.purge(plot);
      view.innerHTML = body;
      view.parentNode.querySelector(".key").textContent = names[chosen];
    }
    document.dispatchEvent(new Event("sliced"));
  }

  function search() {
    const sought = input.value.toLowerCase(), exact = names.indexOf(input.value);
    const found = exact >= 0 ? exact : names.findIndex(name => name.toLowerCase().includes(sought));
    if (found < 0) status.value = "no match";
    else choose(sought ? found : current).then(() => input.blur());
  }

  input.addEventListener("focus", () => { input.value = ""; });  // or the list would offer this slice alone
  input.addEventListener("blur", () => { input.value ||= names[current]; });
  input.addEventListener("change", search);
  const [previous, next] = selector.querySelectorAll("button");
  previous.addEventListener("click", () => choose(current - 1));
  next.addEventListener("click", () => choose(current + 1));
  choose(0);
}
"""
