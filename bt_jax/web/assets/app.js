// The server draws every slice's view once. Moving among them then asks nothing more of it.
let reply = null;
let uploads = 0;

const set = (id, props) => window.dash_clientside.set_props(id, props);

async function send(contents, names, messages) {
  if (contents.reduce((sum, text) => sum + text.length * 0.75, 0) > messages.limit)
    return { errors: [messages.tooLarge] };
  try {
    const body = new FormData();
    for (const [n, text] of contents.entries())
      body.append("file", await (await fetch(text)).blob(), names[n]);
    const answer = await (await fetch("api/page", { method: "POST", body })).json();
    return answer.error ? { errors: [answer.error] } : answer;
  } catch {
    return { errors: [messages.noAnswer] };
  }
}

window.dash_clientside = window.dash_clientside || {};
window.dash_clientside.page = {
  upload(contents, names, messages) {
    if (!contents) return;
    const turn = ++uploads;
    reply = null; // an old answer must never stand under a new file's name
    set("panel", { hidden: true });
    set("result", { children: null });
    set("errors", { children: null });
    set("status", { children: "Working…" });
    set("upload", { contents: null }); // so that one file can come twice
    send(contents, names, messages).then((answer) => {
      if (turn !== uploads) return;
      set("status", { children: null });
      set("errors", { children: answer.errors.join("\n") });
      if (!answer.scans?.length) return;
      reply = answer;
      set("batch", { children: answer.batch });
      set("scan", { options: answer.scans.map(({ label }, value) => ({ label, value })), value: 0 });
      set("shown", { data: turn });
      set("panel", { hidden: false });
    });
  },

  // Gives the view, the slider's and the box's values, their two ends, and whether to hide them.
  show(_, scan, slid, typed) {
    const { callback_context, no_update, PreventUpdate } = window.dash_clientside;
    const views = reply?.scans[scan]?.views;
    if (!views) throw PreventUpdate;
    const causes = callback_context.triggered.map((cause) => cause.prop_id);
    const isNew = causes.includes("shown.data") || causes.includes("scan.value");
    const isTyped = !isNew && causes.includes("number.value");
    const count = views.length;
    const number = isNew ? Math.ceil(count / 2) : Number(isTyped ? typed : slid);
    if (!views[number - 1]) throw PreventUpdate; // the box is still being typed in
    return [views[number - 1], number, isTyped ? no_update : number, count, count, count === 1];
  },

  heat: (chosen) => (chosen.length ? "with-heat" : ""),
  save: () => ({ content: reply.csv, filename: "predictions.csv", type: "text/csv" }),
};
