// Shows one hunk of one step at a time: before on the left, and after on the right.

const SIGNS = { removed: "−", added: "+", changed: "~" };
const SIDES = ["before", "after"];

const lines = DATA.lines.map(([text, fill, mark, reason]) => ({ text, fill, mark, reason }));

class Stepper {
  constructor() {
    this.graphs = SIDES.map((name, side) => {
      const rowOf = (key) => this.hunk.rows.findIndex((row) => key !== null && row[side] === key);
      return new GraphView(byId(`${name}-graph`), {
        look: (key) => lookOf(lines[key]),
        onClick: (key) => this.select(rowOf(key)),
        onDoubleClick: (key) => this.open(lines[key].text.match(/%[\w.-]+/g).reverse()),
      });
    });
    this.listings = SIDES.map((name) => {
      const onClick = ({ index }, word) => this.open([`%${word}`]) || this.select(index);
      return new Listing(byId(`${name}-text`), onClick);
    });
    this.listSteps();
    this.listen();
    this.showStep(Math.max(Math.min(parseInt(location.hash.slice(1)) || 1, DATA.steps.length), 1) - 1);
  }

  get step() {
    return DATA.steps[this.number];
  }

  listSteps() {
    this.buttons = DATA.steps.map((step, number) => {
      const onclick = () => this.showStep(number);
      return html("button", { onclick, title: step.name }, html("span", {}, step.name), countsOf(step));
    });
    DATA.steps.forEach(({ group }, number) => {
      const beginsGroup = group && group !== DATA.steps[number - 1]?.group;
      if (beginsGroup) byId("steps").append(html("h3", {}, group));
      this.buttons[number].classList.toggle("grouped", Boolean(group));
      byId("steps").append(this.buttons[number]);
    });
  }

  showStep(number) {
    if (!DATA.steps[number]) return;
    this.buttons[this.number]?.classList.remove("current");
    this.number = number;
    this.buttons[number].classList.add("current");
    this.buttons[number].scrollIntoView({ block: "nearest" });
    byId("previous").disabled = number === 0;
    byId("next").disabled = number === DATA.steps.length - 1;
    byId("position").textContent = `${DATA.name} · step ${number + 1} of ${DATA.steps.length}`;

    const { name, description, header, hunks } = this.step;
    const counts = countsOf(this.step, true);
    const isSame = counts.length === 0 && !header;
    const notes = [...description.split("\n\n"), header, isSame && "The graph is the same. Only names, order or metadata differ."];
    byId("summary").replaceChildren(
      html("h2", {}, name, " ", counts),
      ...notes.filter(Boolean).map((note) => html("p", {}, withCode(note))),
    );
    byId("hunk").replaceChildren(
      ...hunks.map(({ title }, index) => html("option", {}, `${index + 1}/${hunks.length} ${title}`)),
    );
    byId("hunk").hidden = hunks.length === 0;
    this.showHunk(0);
    try {
      history.replaceState(null, "", `#${number + 1}`);
    } catch {
      // A page in a sandboxed frame has no history, and works without one.
    }
  }

  showHunk(number) {
    this.hunk = this.step.hunks[number] ?? { rows: [], oldOrder: [], sheets: null };
    byId("hunk").selectedIndex = number;
    const { rows, oldOrder, sheets } = this.hunk;
    const first = rows.findIndex((row) => row.some((key) => lines[key]?.mark));
    SIDES.forEach((name, side) => {
      const keys = rows.map((row) => row[side]);
      const graph = this.graphs[side];
      graph.draw(sheets?.[side]);
      const near = keys.slice(Math.max(first, 0)).filter((key) => graph.boxes.has(key));
      graph.frame(near.find((key) => lines[key].mark) ?? near[0]);
      const order = side === 0 ? oldOrder : [...rows.keys()];
      this.listings[side].show(
        order.map((index) => {
          const { text = "", mark } = lines[keys[index]] ?? {};
          return { index, text, className: mark };
        }),
      );
      this.listings[side].reveal(first);
      const size = counted(this.step.sizes[side], "instruction");
      byId(`${name}-title`).replaceChildren(html("b", {}, side ? "After" : "Before"), faint(size));
    });
    this.select(-1);
  }

  /** Goes to the first of these computations that the step shows, if there is one. */
  open(names) {
    const numbers = names.map((name) => {
      return this.step.hunks.findIndex((hunk) => hunk.computations.includes(name.slice(1)));
    });
    const number = numbers.find((found) => found >= 0 && this.step.hunks[found] !== this.hunk);
    if (number !== undefined) this.showHunk(number);
    return number !== undefined;
  }

  select(index) {
    this.selected = index;
    const row = this.hunk.rows[index] ?? [null, null];
    row.forEach((key, side) => {
      this.graphs[side].select([key]);
      this.graphs[side].reveal(key);
      this.listings[side].select(side === 0 ? this.hunk.oldOrder.indexOf(index) : index);
    });
    const line = lines[row[1] ?? row[0]];
    byId("reason").textContent = line ? line.reason || line.mark || "unchanged" : this.hint();
  }

  /** Selects the next marked row, in this hunk or in a later one. */
  nextChange() {
    const isMarked = (row) => row.some((key) => lines[key]?.mark);
    const index = this.hunk.rows.findIndex((row, number) => number > this.selected && isMarked(row));
    const later = byId("hunk").selectedIndex + 1;
    if (index >= 0) this.select(index);
    else if (this.step.hunks[later]?.rows.some(isMarked)) {
      this.showHunk(later);
      this.nextChange();
    }
  }

  hint() {
    const { rows, sheets, isWhole } = this.hunk;
    if (rows.length && !sheets) return "This step changed too much to draw all of it. Here is the text.";
    const scope = rows.length && !isWhole ? "Only changes and their neighbours are shown. " : "";
    return `${scope}← → turn the steps, and n selects the next change.`;
  }

  listen() {
    const turn = (by) => () => this.showStep(this.number + by);
    byId("previous").onclick = turn(-1);
    byId("next").onclick = turn(1);
    byId("hunk").onchange = ({ target }) => {
      this.showHunk(target.selectedIndex);
      target.blur();
    };
    // The two texts scroll together under the user's hand. A selection moves each on its own.
    const texts = SIDES.map((name) => byId(`${name}-text`));
    texts.forEach((text, side) => {
      const follow = () => (texts[1 - side].scrollTop = text.scrollTop);
      text.addEventListener("wheel", () => text.addEventListener("scroll", follow), { passive: true });
      text.addEventListener("click", () => text.removeEventListener("scroll", follow), true);
      text.addEventListener("pointerleave", () => text.removeEventListener("scroll", follow));
    });
    onKeys({
      ArrowLeft: turn(-1),
      ArrowRight: turn(1),
      n: () => this.nextChange(),
      f: () => this.graphs.forEach((graph) => graph.fit()),
    });
  }
}

/** Docstrings put code between backticks. */
function withCode(text) {
  return text.split("`").map((piece, index) => (index % 2 ? html("code", {}, piece) : piece));
}

function lookOf({ text, fill, mark, reason }) {
  const tooltip = reason || text.slice(0, 400);
  return { fill, tooltip, className: mark || "same", tag: mark && `${SIGNS[mark]} ${mark}` };
}

function countsOf({ counts }, inWords = false) {
  return Object.entries(SIGNS)
    .filter(([mark]) => counts[mark])
    .map(([mark, sign]) => {
      const text = `${sign}${counts[mark]}${inWords ? ` ${mark}` : ""}`;
      return html("span", { className: `count ${mark}` }, text);
    });
}

const stepper = new Stepper();
