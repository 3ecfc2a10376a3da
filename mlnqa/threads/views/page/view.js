// The digest under the user's corrections. Without corrections it equals the digest from Python.

/** Return the groups, after the splits and merges that the user's labels imply. */
function buildGroups(thread) {
  const groups = thread.digest.groups.map((group) => ({ ...group, answers: group.answers.filter(thread.isAnswer) }));
  const groupById = new Map(groups.flatMap((group) => group.answers.map((id) => [id, group])));
  const moveAnswers = (ids, target) => {
    if (!target) groups.push((target = { name: `#${thread.getDisplayId(ids[0])}`, answers: [] }));
    for (const id of [...ids]) {
      const source = groupById.get(id);
      if (source) source.answers = source.answers.filter((other) => other !== id);
      target.answers.push(id);
      groupById.set(id, target);
    }
  };
  for (const id of thread.getAnswerIds()) if (!groupById.has(id)) moveAnswers([id]);
  const { true: merges = [], false: splits = [] } = Object.groupBy(thread.getUserPairs(), (pair) => thread.getKind(...pair) === "group");
  for (const [earlier, later] of splits) {
    const group = groupById.get(earlier);
    if (group === groupById.get(later)) moveAnswers([group.best === later ? earlier : later]);
  }
  for (const pair of merges) {
    const [target, source] = pair.map((id) => groupById.get(id)).sort((a, b) => groups.indexOf(a) - groups.indexOf(b));
    const isSeparated = splits.some((split) => split.every((id) => [target, source].includes(groupById.get(id))));
    if (target !== source && !isSeparated) moveAnswers(source.answers, target);
  }
  for (const group of groups) {
    group.people = thread.countPeople(group.answers);
    if (!group.answers.includes(group.best)) group.best = group.answers[0];
  }
  return { groups: groups.filter((group) => group.answers.length).sort((a, b) => b.people - a.people), groupById };
}

/** Return one link per two related groups. A user's label overrides the predicted links between them. */
function buildLinks(thread, groupById) {
  const links = new Map();
  const addLink = (pair) => {
    const groups = pair.map((id) => groupById.get(id));
    if (!groups.every(Boolean) || groups[0] === groups[1]) return;
    const key = JSON.stringify(groups.map((group) => group.name).sort());
    const kind = thread.getKind(...pair);
    if (!links.has(key)) links.set(key, { groups, pair, kind: kind === "group" ? "overlap" : kind });
  };
  const getPriority = (pair) => ["overlap", "group", "disagree"].indexOf(thread.getKind(...pair));
  thread.getUserPairs().sort((a, b) => getPriority(b) - getPriority(a)).forEach(addLink);
  for (const { pairs } of [...thread.digest.disagreements, ...thread.digest.overlaps]) pairs.forEach(addLink);
  return [...links.values()].filter((link) => link.kind);
}

/** Return the points without non-answers, and the disputes that the user's labels leave or add. */
function buildPoints(thread) {
  const points = thread.digest.points.map((point) => {
    const isMember = (id) => point.replies.includes(id) && thread.answers.get(id) !== false;
    // An endorsement such as "+1" counts even if it is labelled as a non-answer.
    const isEndorsement = (id) => thread.endorsedIds.has(id) && isMember(thread.endorsedIds.get(id));
    const replies = point.replies.filter((id) => thread.answers.get(id) !== false || isEndorsement(id));
    return { ...point, replies, people: replies.length < point.replies.length ? thread.countPeople(replies) : point.people };
  });
  const getKey = (indices) => indices.toSorted((a, b) => a - b).join();
  const disputes = new Map(thread.digest.disputes.map((indices) => [getKey(indices), indices]));
  const findPoints = (id, otherId) => points.flatMap(({ replies }, index) => (replies.includes(id) && !replies.includes(otherId) ? [index] : []));
  const isConflict = (pair) => thread.getKind(...pair) === "disagree";
  for (const pair of thread.getUserPairs().sort((a, b) => isConflict(a) - isConflict(b))) {
    const candidates = findPoints(...pair).flatMap((i) => findPoints(pair[1], pair[0]).map((j) => [i, j]));
    if (!isConflict(pair)) for (const indices of candidates) disputes.delete(getKey(indices));
    // If a reply makes several points, the label does not say which of them conflict.
    else if (candidates.length === 1) disputes.set(getKey(candidates[0]), candidates[0]);
  }
  return {
    points: points.filter((point) => point.people).sort((a, b) => b.people - a.people),
    disputes: Array.from(disputes.values(), (indices) => indices.map((index) => points[index])).filter((sides) => sides.every((point) => point.people)),
  };
}

function buildView(thread) {
  const { groups, groupById } = buildGroups(thread);
  return { groups, groupById, links: buildLinks(thread, groupById), ...buildPoints(thread) };
}
