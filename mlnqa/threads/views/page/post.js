// A question or a reply: its text, byline, parent and actions.

const URL_PATTERN = /(\(https?:\/\/\S{1,500}\)|https?:\/\/[!#-(*-;=?-~]*[\w/])/;
const POST_FIELDS = new Set("id author time title text code is_answer confidence".split(" "));

const getVotes = (post) => (typeof post.score === "number" && Math.abs(post.score) <= 2 ** 53 ? +post.score.toFixed(1) : null);
const formatVotes = (votes) => translate("{0} vote|{0} votes", votes);

function renderByline(post) {
  const customFields = Object.entries(post).filter(([name]) => !POST_FIELDS.has(name));
  const title = [["id", post.id], ...customFields].map(([name, value]) => `${name}: ${JSON.stringify(value)}`);
  return [
    post.accepted === true && html("span", { class: "accepted" }, translate("✓ accepted")),
    getVotes(post) != null && html("b", {}, formatVotes(getVotes(post))),
    post.author && html("span", { title: title.join("\n") }, /^\d+$/.test(post.author) ? translate("user {0}", post.author) : post.author),
    post.time && html("time", { datetime: post.time }, post.time.slice(0, 10)),
  ];
}

/** Render a URL as a link. A parenthesized URL displays only its hostname. */
function renderLink(segment) {
  const target = segment.startsWith("(") ? segment.slice(1, -1) : segment;
  if (!URL.canParse?.(target)) return segment;
  const attributes = { class: "url", href: target, title: target, target: "_blank", rel: "noreferrer" };
  return html("a", attributes, target === segment ? segment : `(${new URL(target).hostname})`);
}

/** Return the text of `post`, collapsed to `excerpt` or to a few lines, and its expand button. */
function renderPostText(post, key, size, excerpt) {
  const text = html("div", { class: `text ${size} ${excerpt ? "excerpt" : ""}`, lang: detectLanguage(post.text) });
  const more = html("button", { class: "quiet more", hidden: !expandedKeys.has(key) && !excerpt, "data-key": key });
  const update = () => {
    const isExpanded = expandedKeys.has(key);
    const content = (!isExpanded && excerpt) || post.text || (post.code ? "" : translate("(no text)"));
    const segments = content.split(URL_PATTERN).map((segment, index) => (index % 2 ? renderLink(segment) : segment));
    replaceContent(text, segments, post.code && html("pre", {}, post.code));
    text.classList.toggle("clamp", !isExpanded);
    more.textContent = translate(isExpanded ? "Less" : "More");
  };
  more.onclick = () => {
    if (!expandedKeys.delete(key)) expandedKeys.add(key);
    update();
  };
  update();
  return [text, more];
}

function renderParent(thread, id) {
  const parentId = String(thread.getReply(id).parent);
  if (!thread.replies.has(parentId)) return null;
  const text = thread.excerpts.get(parentId) ?? thread.getReply(parentId).text;
  const heading = translate("In reply to #{0}", thread.getDisplayId(parentId));
  return html("blockquote", { class: "parent" }, html("b", {}, heading), " ", html("span", { lang: detectLanguage(text) }, text));
}

/** Render a reply. `scope` distinguishes its occurrences; `compareId` adds a button that opens their pair. */
function renderReply(thread, id, scope, { size = "medium", compareId } = {}) {
  const reply = thread.getReply(id);
  const isAnswer = thread.isAnswer(id);
  const isChanged = isAnswer !== thread.predictedAnswers.has(id);
  const [text, more] = renderPostText(reply, `more ${scope} ${id}`, size, thread.excerpts.get(id));
  const renderAction = (name, key, onclick) => html("button", { class: "quiet", "data-key": `${key} ${scope} ${id}`, onclick }, translate(name));
  const status = isChanged ? (isAnswer ? "now an answer" : "now not an answer") : thread.answers.has(id) && "confirmed";
  const canUndo = isChanged && thread.answers.has(id);
  return html(
    "div",
    { class: "reply", "data-reply": id, "data-item": JSON.stringify([id]) },
    thread.needsParent.includes(id) && renderParent(thread, id),
    text,
    html(
      "p",
      { class: "meta" },
      more,
      html("span", {}, `#${thread.getDisplayId(id)}`),
      renderByline(reply),
      status && html("span", { class: "changed" }, translate(status)),
      html(
        "span",
        { class: "actions" },
        isAnswer && compareId !== id && thread.isAnswer(compareId) && renderAction("Compare", "compare", () => openPair(thread, compareId, id)),
        renderAction(canUndo ? "Undo" : isAnswer ? "Not an answer?" : "An answer?", "answer", () => thread.setLabel([id], canUndo ? null : !isAnswer)),
      ),
    ),
  );
}

function renderQuestion(thread) {
  const { question, id, category } = thread.record;
  const [text, more] = renderPostText(question, "question", question.title ? "medium" : "lead");
  return html(
    "section",
    { class: "question" },
    html("h1", { class: question.title ? null : "visually-hidden", lang: detectLanguage(question.title ?? "") }, question.title ?? translate("Question")),
    (question.text || !question.title) && text,
    html("p", { class: "meta" }, more, html("span", {}, id), category && html("span", {}, category), renderByline(question)),
    thread.notes.map((note) => html("p", { class: "note" }, translate("Note: {0}", note.replace(/^[^(]*[^( ]/, translateText)))),
  );
}
