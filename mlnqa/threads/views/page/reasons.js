// The reasons for a pair's predicted label, as sentences about its two answers.

const MIN_REASON_SCORE = 0.05;
const MAX_QUOTED_WORDS = 5;
const STANCE_MESSAGES = { yes: "says yes", no: "says no" };
const KIND_MESSAGES = { group: "agrees with", overlap: "overlaps", disagree: "disagrees with" };

function describeWording(thread, pair, names) {
  const texts = pair.map((id) => thread.getReply(id).text);
  const words = findSharedWords(...texts).slice(0, MAX_QUOTED_WORDS);
  const quotation = language === "ja" ? words.map((word) => `「${word}」`).join("") : words.map((word) => `“${word}”`).join(", ");
  const longerIndex = +(texts[1].length > texts[0].length);
  const ratio = Math.floor(texts[longerIndex].length / Math.max(texts[1 - longerIndex].length, 1));
  return [
    words.length
      ? translate("The wording of #{0} and #{1}: both use {2}.", ...names, quotation)
      : translate("The wording of #{0} and #{1}: they share no key word.", ...names),
    ratio >= 2 && ` ${translate("#{0} is {1} times as long.", names[longerIndex], ratio)}`,
  ];
}

function describeStances(thread, pair, names) {
  const [first, second] = pair.map((id) => translate(STANCE_MESSAGES[thread.stances.get(id)] ?? "takes no side"));
  return translate("Their sides on the question: #{0} {1}, and #{2} {3}.", names[0], first, names[1], second);
}

function describeOtherAnswers(thread, pair, names) {
  const getKinds = (id) => pair.map((side) => thread.kinds.get(thread.predicted.get(getPairKey(...thread.sortByPosition(id, side)))?.label));
  const exampleId = [...thread.predictedAnswers].find((id) => !pair.includes(id) && getKinds(id).every(Boolean));
  const sentence = translate("How #{0} and #{1} relate to the other answers.", ...names);
  if (exampleId == null) return sentence;
  const [first, second] = getKinds(exampleId).map((kind) => translate(KIND_MESSAGES[kind]));
  return [sentence, " ", translate("For example, #{0} {1} #{2} and {3} #{4}.", thread.getDisplayId(exampleId), first, names[0], second, names[1])];
}

const describePrior = (thread, pair, names, score) =>
  score < 0 ? translate("The model favours other labels for any pair.") : translate("The model favours this label for any pair.");
const describeWith = (message) => (thread, pair, names) => translate(message, ...names);

// The first pattern that matches a rule's text selects the sentence for it.
const RULE_DESCRIBERS = [
  [/\bsamewords\(/, describeWith("#{0} and #{1} have the same words.")],
  [/\bllmrelation\(/, describeWith("The points that the language model found in #{0} and #{1}.")],
  [/\b(?:llm)?(?:opposed|allied|stance)\(/, describeStances],
  [/\(\w, k\b/, describeOtherAnswers],
  [/url\w*\(/, describeWith("The links in #{0} and #{1}.")],
  [/(?:score|cosine|overlap|gram|antonym|word|length|longer)\w*\(/, describeWording],
  [/(?:author|asker|user|neighbor|parent|address|depth|quote|sibling)\w*\(/, describeWith("Who wrote #{0} and #{1}, and where they are in the thread.")],
  [/^[^(]*aarelation\([^()]*\)$/, describePrior],
  [/(?:)/, describeWith("Other rules of the model that apply to #{0} and #{1}.")],
];

function renderRuleTable(reasons) {
  const formatScore = (score) => (score == null ? translate("hard") : `${score < 0 ? "−" : "+"}${Math.abs(score).toFixed(2)}`);
  const renderRow = ([rule, score]) => html("tr", {}, html("td", {}, formatScore(score)), html("td", {}, html("code", {}, rule)));
  return html("table", { class: "rules" }, reasons.map(renderRow));
}

function renderReasons(thread, pair) {
  const { label, reasons, probabilities } = thread.predicted.get(getPairKey(...pair)) ?? {};
  if (!reasons?.length) return null;
  const names = pair.map((id) => thread.getDisplayId(id));
  const rulesByDescriber = Map.groupBy(reasons, ([rule]) => RULE_DESCRIBERS.find(([pattern]) => pattern.test(rule))[1]);
  const sentences = Array.from(rulesByDescriber, ([describe, rules]) => [describe, rules.reduce((sum, [, score]) => sum + (score ?? Infinity), 0)])
    .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
    .filter(([, score], index) => index === 0 || Math.abs(score) >= MIN_REASON_SCORE)
    .map(([describe, score]) =>
      html("li", {}, html("b", { class: score < 0 ? "disagree" : "accepted" }, translate(score < 0 ? "Against" : "For")), html("span", {}, describe(thread, pair, names, score))),
    );
  const remainder = probabilities.size ? 1 - [...probabilities.values()].reduce((sum, value) => sum + value) : 0;
  return [
    html("h3", {}, translate("Why the model said {0}", translateText(label))),
    html("ul", { class: "reasons" }, sentences),
    remainder >= 0.05 && html("p", { class: "muted" }, translate("One of them may not be an answer ({0}).", formatPercent(remainder))),
    renderDisclosure("rules", translate("Show the rules"), () => renderRuleTable(reasons)),
  ];
}
