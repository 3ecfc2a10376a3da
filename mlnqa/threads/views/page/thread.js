// One thread: its top points and disputes, then the folded groups and non-answers.

const VISIBLE_POINT_COUNT = 6;
const VISIBLE_DISPUTE_COUNT = 3;
const VISIBLE_MEMBER_COUNT = 2;
const VISIBLE_LINK_COUNT = 4;
const TOP_REPLY_COUNT = 2;

const formatPeople = (count) => translate("{0} person|{0} people", count);
const renderSection = (title, ...content) => html("section", {}, html("h2", {}, translate(title)), content);

/** Render a point as a bar with its count, which opens the replies that it counts. */
function renderPoint(thread, point, scope) {
  const key = `${scope} ${point.text} ${point.replies[0]}`;
  const replies = point.replies.map(thread.getReply);
  const votes = replies.map(getVotes).filter((value) => value != null);
  const summary = [
    html("b", { class: "count" }, formatPeople(point.people)),
    html("span", { class: "gist", lang: detectLanguage(point.text) }, point.text),
    html(
      "span",
      { class: "meta" },
      replies.some((reply) => reply.accepted === true) && html("span", { class: "accepted" }, translate("✓ accepted")),
      votes.length > 0 && formatVotes(votes.reduce((sum, value) => sum + value)),
    ),
  ];
  const ids = thread.sortByRank(point.replies);
  const renderReplies = () => renderPagedList(key, ids, (id) => renderReply(thread, id, key, { compareId: ids[0] }));
  const details = renderDisclosure(key, summary, renderReplies, { className: "point" });
  details.style.setProperty("--fraction", formatPercent(point.people > 1 ? point.people / thread.view.points[0].people : 0));
  return details;
}

function renderDispute(thread, sides) {
  const [first, second] = sides.map((point, index) => renderPoint(thread, point, `dispute ${sides[1 - index].text}`));
  return html("div", { class: "dispute" }, first, html("span", { class: "disagree" }, translate("against")), second);
}

/** Render one button per group that has a link of `kind` to `group`; it opens the link's pair. */
function renderLinkChips(thread, group, kind, message) {
  const links = thread.view.links.filter((link) => link.kind === kind && link.groups.includes(group));
  const chips = links.map(({ groups, pair }) => {
    const other = groups.find((candidate) => candidate !== group);
    const attributes = {
      class: `badge ${getColourClass(thread, other)}`,
      title: thread.getReply(other.best).text.slice(0, 200),
      "aria-label": `${translate(message)} ${other.name}`,
      "data-key": `link ${group.name} ${other.name}`,
      onclick: () => openPair(thread, ...pair),
    };
    return html("button", attributes, other.name);
  });
  // The ring draws every disagreement, so only overlaps are truncated.
  const rest = kind === "overlap" && chips.length > VISIBLE_LINK_COUNT + 1 ? chips.splice(VISIBLE_LINK_COUNT) : [];
  const showRest = ({ target }) => {
    target.replaceWith(...rest);
    rest[0].focus();
  };
  const more = rest.length > 0 && html("button", { class: "quiet", onclick: showRest }, `+${rest.length}`);
  return chips.length > 0 && html("span", { class: `links ${kind}` }, translate(message), chips, more);
}

function renderGroupCard(thread, group) {
  const others = group.answers.filter((id) => id !== group.best);
  const renderMember = (id) => renderReply(thread, id, "group", { size: "short", compareId: group.best });
  return html(
    "article",
    { class: `card ${getColourClass(thread, group)}` },
    html(
      "header",
      {},
      html("h3", {}, html("span", { class: "badge" }, group.name), " ", formatPeople(group.people)),
      renderLinkChips(thread, group, "disagree", "disagrees with"),
      renderLinkChips(thread, group, "overlap", "overlaps"),
    ),
    renderReply(thread, group.best, "group"),
    others.length > 0 && html("div", { class: "members" }, renderPagedList(`group ${group.name}`, others, renderMember, VISIBLE_MEMBER_COUNT)),
  );
}

function renderTopReplies(thread) {
  const ids = thread.sortByRank(thread.getAnswerIds())
    .filter((id) => thread.getReply(id).accepted === true || getVotes(thread.getReply(id)) > 1)
    .slice(0, TOP_REPLY_COUNT);
  if (!ids.length) return null;
  const title = thread.getReply(ids[0]).accepted === true ? "Accepted and most voted" : "Most voted";
  return renderSection(title, html("div", { class: "card top" }, ids.map((id) => renderReply(thread, id, "top"))));
}

function renderNonAnswers(thread) {
  const borderline = thread.digest.doubtful.filter((id) => !thread.isAnswer(id));
  const ids = [...new Set([...borderline, ...thread.replies.keys()])].filter((id) => !thread.isAnswer(id));
  const summary = [
    translate("{0} reply that is not an answer|{0} replies that are not answers", ids.length),
    borderline.length > 0 && translate(", {0} of them borderline", borderline.length),
  ];
  const renderReplies = () => renderPagedList("others", ids, (id) => renderReply(thread, id, "others"));
  return ids.length > 0 && renderDisclosure("others", summary, renderReplies, { className: "others" });
}

/** Return the replies and pairs whose labels the page displays. */
function getShownItems() {
  const elements = [...getElement("main").querySelectorAll("[data-item]")];
  return elements.filter((element) => !element.closest("details:not([open])")).map((element) => JSON.parse(element.dataset.item));
}

function renderReviewPanel(thread) {
  const labelCount = thread.answers.size + thread.getUserPairs().length;
  return html(
    "div",
    { class: "review" },
    html("button", { "data-key": "confirm", onclick: () => thread.confirmItems(getShownItems()) }, translate("Confirm the labels shown")),
    html("p", { class: "muted" }, translate("Folded replies and unlisted pairs stay unlabelled.")),
    labelCount > 0 &&
      html(
        "p",
        {},
        translate("{0} label of yours.|{0} labels of yours.", labelCount),
        " ",
        html("button", { class: "quiet", onclick: () => thread.clearLabels() }, translate("Undo all")),
      ),
  );
}

/** Render every group beside the relation graph and the review controls. */
function renderAllAnswers(thread) {
  const answerIds = thread.getAnswerIds();
  const figure = html("figure");
  if (answerIds.length > 1) drawDiagram(figure, thread);
  const onclick = () => openPair(thread, ...answerIds.slice(0, 2));
  const compare = html("button", { "data-key": "compare", onclick }, translate("Compare any two answers"));
  return html(
    "div",
    { class: "columns" },
    renderPagedList("groups", thread.view.groups, (group) => renderGroupCard(thread, group), MAX_NODES),
    html("aside", {}, answerIds.length > 1 && [figure, compare], renderReviewPanel(thread)),
  );
}

function drawThread(thread) {
  const { points, disputes, groupById } = thread.view;
  const hasPoints = thread.digest.points.length > 0;
  const allAnswersOptions = { isOpen: !hasPoints, className: "answers" };
  replaceContent(
    getElement("main"),
    html(
      "div",
      { class: "thread" },
      renderQuestion(thread),
      html(
        "div",
        { class: "digest" },
        points.length > 0 && renderSection("What people say", renderPagedList("points", points, (point) => renderPoint(thread, point, "point"), VISIBLE_POINT_COUNT)),
        disputes.length > 0 && renderSection("Disputes", renderPagedList("disputes", disputes, (sides) => renderDispute(thread, sides), VISIBLE_DISPUTE_COUNT)),
        hasPoints && renderTopReplies(thread),
      ),
      thread.replies.size > 0 && renderDisclosure("answers", translate("All answers ({0})", groupById.size), () => renderAllAnswers(thread), allAnswersOptions),
      renderNonAnswers(thread),
    ),
  );
}
