-- The user's runs and the published ones together. Only the current `standard` protocol ranks.

CREATE VIEW all_entries AS
SELECT
    *,
    (protocol_settings ->> 'version')::INTEGER AS protocol_version,
    official AND protocol_version = getvariable('ranked_version') AS ranked
FROM (
    SELECT *, false AS published FROM main.entries
    UNION ALL
    SELECT *, true FROM published.entries
);

-- A published run that the user repeated has two rows, and takes one place.
CREATE VIEW leaderboard AS
SELECT
    CASE WHEN ranked THEN 1 + count(DISTINCT run_id) OVER (
        PARTITION BY ranked, dataset, images_hash, protocol_hash
        ORDER BY round(scores['worst_case'], 9) DESC, round(scores['clean'], 9) DESC
        RANGE UNBOUNDED PRECEDING EXCLUDE GROUP
    ) END AS rank,
    model, defense, dataset, protocol, eps, seed, n,
    scores['worst_case'] AS worst_case,
    worst.low AS low, worst.high AS high, worst.real AS real, worst.fake AS fake,
    scores['best_known'] AS best_known,
    scores['clean'] AS clean,
    scores['pgd'] AS pgd, scores['cw'] AS cw, scores['aa'] AS aa, scores['fab'] AS fab,
    scores['square'] AS square, scores['adapt1'] AS adapt1, scores['adapt2'] AS adapt2,
    scores['adaptive'] AS adaptive,
    scores['sdiff'] AS sdiff, scores['sdiff-vae'] AS sdiff_vae,
    scores['apgd'] AS apgd, scores['w10'] AS w10, scores['apgd-w10'] AS apgd_w10,
    inference_ms, flags, weights, published, run_id, protocol_hash, protocol_version
FROM all_entries
ORDER BY
    dataset, protocol, rank NULLS LAST, worst_case DESC NULLS LAST, apgd_w10 DESC NULLS LAST,
    clean DESC, model, defense, run_id, published;
