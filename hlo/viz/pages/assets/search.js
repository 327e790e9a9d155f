// Finds computations by name, and instructions by anything in their text or their origin.

const MOST_RESULTS = 50;

/** Every word must occur. An exact name comes first, then matches in the name or the opcode. */
function find(query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  const name = words.join(" ").replace(/^%/, "");
  const ranks = [[], [], []];
  for (const target of [...instructions, ...computations]) {
    target.haystack ??= haystackOf(target).toLowerCase();
    if (!words.every((word) => target.haystack.includes(word))) continue;
    const own = target.name.toLowerCase();
    ranks[own === name ? 0 : own.includes(name) || target.title?.includes(name) ? 1 : 2].push(target);
  }
  return ranks.flat();
}

function haystackOf({ name, text, opName, stack }) {
  if (text === undefined) return `%${name}`;
  const frame = stack.find(({ code }) => code) ?? stack[0];
  return [text, opName, frame?.place, frame?.code].join("\n");
}

class Search {
  constructor(input, panel, onChoose) {
    Object.assign(this, { input, panel, onChoose, results: [], current: 0 });
    input.oninput = input.onfocus = () => this.update();
    input.onblur = () => (panel.hidden = true);
    input.onkeydown = (event) => this.press(event);
    // Otherwise the input would lose the focus, and hide the panel before the click arrives.
    panel.onmousedown = (event) => event.preventDefault();
  }

  update() {
    const query = this.input.value.trim();
    const found = query ? find(query) : [];
    this.results = found.slice(0, MOST_RESULTS);
    const cut = found.length > MOST_RESULTS ? `, of which the first ${MOST_RESULTS}` : "";
    const heading = html("div", { className: "faint" }, counted(found.length, "result") + cut);
    this.panel.replaceChildren(heading, ...this.results.map((target) => this.row(target)));
    this.panel.hidden = !query;
    this.point(0);
  }

  row(target) {
    const where = target.parent
      ? [`in ${target.parent.name}`, target.opName].filter(Boolean).join(" · ")
      : `computation of ${counted(target.size, "instruction")}`;
    return html(
      "div",
      { className: "result", onclick: () => this.choose(target) },
      html("div", {}, highlighted(target.text?.slice(0, 200) ?? `%${target.name}`)),
      html("div", { className: "faint" }, where),
    );
  }

  point(index) {
    const rows = this.panel.querySelectorAll(".result");
    this.current = Math.min(Math.max(index, 0), rows.length - 1);
    rows.forEach((row, number) => row.classList.toggle("current", number === this.current));
    rows[this.current]?.scrollIntoView({ block: "nearest" });
  }

  press(event) {
    if (event.key === "ArrowDown") this.point(this.current + 1);
    else if (event.key === "ArrowUp") this.point(this.current - 1);
    else if (event.key === "Enter" && this.results.length) this.choose(this.results[this.current]);
    else if (event.key === "Escape") this.input.blur();
    else return;
    event.preventDefault();
  }

  choose(target) {
    this.input.blur();
    this.onChoose(target);
  }
}
