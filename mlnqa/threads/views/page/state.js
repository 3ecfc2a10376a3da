// The state of one thread: the prediction with the user's corrections applied. Every view reads it.

const getPairKey = (earlier, later) => JSON.stringify([earlier, later]);
const getTextPrefix = (post) => normalizeText(post.text.slice(0, 200)).replace(/[^\p{L}\d]/gu, "").slice(0, 40);
const undoStack = []; // [thread, its previous correction]

class Thread {
  constructor(entry) {
    const { relations, rules, labels, excerpts, stances, endorsements, ranking, ...fields } = JSON.parse(entry.payload);
    Object.assign(this, fields, { entry, excerpts: new Map(excerpts), stances: new Map(stances) });
    this.endorsedIds = new Map(endorsements); // by the ID of the endorsing reply
    this.ranks = new Map(ranking.map((id, index) => [id, index]));
    this.kinds = new Map(labels);
    this.replies = new Map(this.record.replies.map((reply, index) => [reply.id, { reply, index }]));
    this.predictedAnswers = new Set(this.digest.groups.flatMap((group) => group.answers));
    this.predicted = new Map(
      relations.map(([earlier, later, label, confidence, probabilities, reasons]) => [
        getPairKey(earlier, later),
        {
          label,
          confidence,
          probabilities: new Map(probabilities.map((value, index) => [labels[index][0], value])),
          reasons: reasons.map(([rule, score]) => [rules[rule], score]),
        },
      ]),
    );
    this.load();
  }

  getReply = (id) => this.replies.get(id).reply;
  sortByPosition = (...ids) => ids.sort((a, b) => this.replies.get(a).index - this.replies.get(b).index);
  sortByRank = (ids) => ids.toSorted((a, b) => this.ranks.get(a) - this.ranks.get(b)); // by `compute_rank_key` in Python
  isAnswer = (id) => this.replies.has(id) && (this.answers.get(id) ?? (this.predictedAnswers.has(id) || this.pairedIds.has(id)));
  getAnswerIds = () => [...this.replies.keys()].filter(this.isAnswer);
  getLabel = (...pair) => this.labels.get(getPairKey(...pair)) ?? this.predicted.get(getPairKey(...pair))?.label;
  getKind = (...pair) => this.kinds.get(this.getLabel(...pair));
  isLikely = (...pair) => this.labels.has(getPairKey(...pair)) || (this.predicted.get(getPairKey(...pair)).confidence ?? 1) >= 0.5;
  // As `count_people` in Python: anonymous posts with the same text of 80 characters or more count once.
  countPeople = (ids) =>
    new Set(ids.map((id) => this.getReply(id)).map(({ author, text }) => author || (text?.length >= 80 ? text : Symbol()))).size;

  /** An item is [reply ID] or [earlier ID, later ID]. Return the user's label for it, if any. */
  getUserLabel = (item) => (item.length === 1 ? this.answers.get(item[0]) : this.labels.get(getPairKey(...item)));

  /** Return the queue without the pairs that have a non-answer. */
  getQueueItems = () => this.queue.filter((item) => item.length === 1 || item.every(this.isAnswer));

  /** Return the pairs of answers that the user labelled. */
  getUserPairs = () => Array.from(this.labels.keys(), (key) => JSON.parse(key)).filter((pair) => pair.every(this.isAnswer));

  /** Return `id` if all reply IDs have at most 3 characters, else its 1-based position. */
  getDisplayId(id) {
    this.hasShortIds ??= [...this.replies.keys()].every((other) => other.length <= 3);
    return this.hasShortIds ? id : String(this.replies.get(id).index + 1);
  }

  /** Return the current ID of a stored reply. IDs that are positions shift when a reply is removed. */
  resolveId(id, prefix) {
    const { replies } = this.record;
    if (prefix == null || !replies.every((reply, index) => reply.id === String(index + 1))) return id;
    if (this.replies.has(id) && getTextPrefix(this.getReply(id)) === prefix) return id;
    return replies.find((reply) => getTextPrefix(reply) === prefix)?.id ?? `missing ${prefix}`;
  }

  /** Read the stored correction, on top of the labels that --keep-labels fixed. */
  load() {
    const correction = readCorrection(this.entry.key);
    const storedPrefixes = correction?.prefixes ?? [];
    const currentIds = new Map(storedPrefixes.map(([id, prefix]) => [id, this.resolveId(id, prefix)]));
    const resolve = (id) => currentIds.get(id) ?? id;
    this.prefixes = new Map(storedPrefixes.map(([id, prefix]) => [resolve(id), prefix]));
    const answers = (correction?.answers ?? []).map(([id, value]) => [resolve(id), value]);
    const labels = (correction?.labels ?? []).map(([earlier, later, label]) => [resolve(earlier), resolve(later), label]);
    this.answers = new Map([...this.given.answers, ...answers]);
    this.labels = new Map([...this.given.labels, ...labels].map((relation) => [getPairKey(...relation), relation[2]]));
    this.pairedIds = new Set(labels.flatMap((relation) => relation.slice(0, 2))); // a relation implies two answers
    this.isConfirmed = correction?.isConfirmed ?? false;
    this.cachedView = null;
  }

  /** The groups, links, points and disputes under the current labels. */
  get view() {
    return (this.cachedView ??= buildView(this));
  }

  save(fields = {}) {
    const labels = Array.from(this.labels, ([key, label]) => [...JSON.parse(key), label]);
    const ids = new Set([...this.answers.keys(), ...labels.flatMap((relation) => relation.slice(0, 2))]);
    const prefixes = Array.from(ids, (id) => [id, this.replies.has(id) ? getTextPrefix(this.getReply(id)) : this.prefixes.get(id)]);
    const items = this.getQueueItems();
    const isDone = this.isConfirmed || (items.length > 0 && items.every((item) => this.getUserLabel(item) != null));
    const { downloaded } = readCorrection(this.entry.key) ?? {};
    const correction = { answers: [...this.answers], labels, prefixes, isDone, isConfirmed: this.isConfirmed, downloaded };
    writeCorrection(this.entry.key, { ...correction, ...fields });
    this.load();
  }

  markDownloaded() {
    this.save();
    this.save({ downloaded: serializeLabels(readCorrection(this.entry.key)) });
  }

  /** Apply `mutate` as one undoable step. */
  update(mutate) {
    undoStack.push([this, readCorrection(this.entry.key)]);
    mutate();
    this.save();
    dispatchEvent(new Event("corrected"));
  }

  /** Set the label of `item`, or remove the user's label if `label` is null. */
  assignLabel(item, label) {
    const [map, key] = item.length === 1 ? [this.answers, item[0]] : [this.labels, getPairKey(...item)];
    if (label == null) map.delete(key);
    else map.set(key, label);
  }

  setLabel = (item, label) => this.update(() => this.assignLabel(item, label));

  /** Store the current label of each of `items` as the user's. */
  confirmItems(items) {
    this.update(() => {
      for (const item of items) this.assignLabel(item, item.length === 1 ? this.isAnswer(item[0]) : this.getLabel(...item));
      this.isConfirmed = true;
    });
  }

  clearLabels() {
    this.update(() => {
      this.answers.clear();
      this.labels.clear();
      this.isConfirmed = false;
    });
  }

  /** Return all posts, with only the labels that the user gave or confirmed. */
  toTrainingRecord() {
    const replies = this.record.replies.map(({ is_answer, confidence, ...reply }) =>
      this.answers.has(reply.id) ? { ...reply, is_answer: this.isAnswer(reply.id) } : reply,
    );
    const relations = this.getUserPairs().map(([earlier, later]) => ({ earlier, later, label: this.getLabel(earlier, later) }));
    return { ...this.record, replies, relations };
  }
}

const loadThread = (entry) => (entry.thread ??= new Thread(entry));

function undoLastChange() {
  const [thread, previous] = undoStack.pop();
  const { downloaded } = readCorrection(thread.entry.key);
  writeCorrection(thread.entry.key, { answers: [], labels: [], ...previous, downloaded });
  thread.load();
}
