-- The views of one folder of results, over the tables stored_runs, stored_images, origins and
-- identities.

CREATE VIEW runs AS
SELECT * EXCLUDE (totals) FROM stored_runs;

-- Two processes that share a folder may have stored the same row twice.
CREATE VIEW images AS
SELECT * EXCLUDE (filename) FROM stored_images
QUALIFY row_number() OVER (PARTITION BY run_id, attack, position ORDER BY filename) = 1;

CREATE VIEW totals AS
SELECT run_id, model, defense, dataset, protocol, unnest(totals, recursive := true)
FROM stored_runs;

-- `metrics_of` and `keeps_scores` are those of `eval`. A random defense's mean scores get none.
CREATE VIEW metrics AS
SELECT run_id, attack, n, unnest(metrics_of(list(label), list(score)))
FROM totals JOIN images USING (run_id, attack)
WHERE position < n AND keeps_scores(attack)
    AND run_id NOT IN (SELECT run_id FROM runs WHERE list_contains(flags, 'random'))
GROUP BY run_id, attack, n;

CREATE VIEW accuracy AS
SELECT * FROM totals LEFT JOIN metrics USING (run_id, attack, n);

CREATE VIEW generators AS
SELECT
    run_id, model, defense, dataset, generator, attack,
    count(*) AS n,
    avg(correct) AS accuracy,
    avg(correct) FILTER (label = 0) AS real,
    avg(correct) FILTER (label = 1) AS fake
FROM images
JOIN (SELECT run_id, model, defense, dataset, attack, max(n) AS size FROM totals GROUP BY ALL)
    USING (run_id, attack)
WHERE position < size
GROUP BY ALL;

-- Each run's official size if it got there, else its largest with a worst case, else its largest.
CREATE VIEW entries AS
WITH sizes AS (
    SELECT
        run_id,
        n,
        map(list(attack), list(accuracy)) AS scores,
        any_value({'low': low, 'high': high, 'real': real, 'fake': fake})
            FILTER (attack = 'worst_case') AS worst
    FROM totals
    GROUP BY run_id, n
)
SELECT *, coalesce(n = official_n AND worst IS NOT NULL, false) AS official,
    arg_max(scores['clean'], n) OVER (PARTITION BY run_id) AS clean_all,
    max(n) OVER (PARTITION BY run_id) AS n_clean
FROM runs JOIN sizes USING (run_id) LEFT JOIN origins USING (run_id)
LEFT JOIN identities USING (run_id)
QUALIFY row_number() OVER (
    PARTITION BY run_id ORDER BY official DESC, worst IS NOT NULL DESC, n DESC
) = 1;
