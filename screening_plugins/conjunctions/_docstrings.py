"""What the rule models and the transformer document alike."""

SEARCH_DOC = """\
    max_bins : int, optional
        A numeric column gets fewer thresholds than this. None gives 32 down to 4, as the table widens.
    negations : bool or "auto", default="auto"
        Whether to use conditions that hold at zero, such as `not a`. "auto" does unless the table is sparse,
        or wide and mostly zero.
    categorical_features : sequence of names or indices, optional
        Numeric columns to treat as categories. Text and categorical columns always are.
    budget : number, optional
        The work allowed in one search, in units of about a nanosecond. None scales with the rows, and
        `math.inf` lifts it.
    n_jobs : int, optional
        Threads for the search; None means every core. The rules do not depend on it."""

RULE_MODEL_DOC = """
    Parameters
    ----------
    max_rules : int, default=30
        The most rules. "newton" stops sooner, once no conjunction stands out from the noise.
    max_degree : int, default=3
        The most conditions in a rule.
    solver : {{"newton", "corrective", "pairwise"}}, default="newton"
        "newton" selects by the centred Newton score and refits with a ridge. The others are Frank-Wolfe
        methods on the tilted risk, under `sum((1 + degree) * abs(coefficient)) <= radius`.
    alpha : float or None, default=0.05
        The most that the chance may be of finding any rule in pure noise. "newton" tests every rule, and
        Frank-Wolfe, unless it is given a radius, whether there is any. None tests nothing.
    features : "auto" or DerivedFeatures, optional
        Lets conditions test arithmetic and calendar columns, as in `debt / income > 0.4`. A
        `DerivedFeatures` gives the kinds and the most columns.
    monotonic_cst : dict or array, optional
        For each numeric column, by name or position: 1 if the prediction (the second class's probability) may
        only rise with it, -1 if it may only fall, or 0. Every rule obeys on its own. For "newton".
    rules_per_pass : int, default=5
        For "newton": the most rules taken from one search. Only the first of them is certified.
    l2 : float, optional
        For "newton": the ridge on the rules' coefficients. None estimates one for each rule, which shrinks
        the weaker ones more.
    temperature : float, optional
        Minimise `temperature * log(mean(exp(loss / temperature)))`. None means the plain loss for "newton",
        and otherwise {temperature}.
    radius : float, optional
        For Frank-Wolfe{unit}. None chooses it on a held-out fifth of the rows.
    max_passes : int, default=300
        For Frank-Wolfe: the most evaluations of the loss at one radius, line searches included.
    tol : float, default=0.01
        For Frank-Wolfe: stop once the risk is provably this close to its minimum.{own}
{search}

    Attributes
    ----------
    rules_ : list of Rule
    intercept_ : float, or ndarray with more than two classes{classes}
    expressions_ : list of str
        The derived columns that were searched. Conditions and `export_input` number them after X's own.
    gates_ : list of Condition
        The conditions that were searched, which the certificates index. A rule may refine them.
    stop_ : Stop or None
        Why there are no more rules, with the certificates of that. None if no test stopped the fit.
    certificates_ : list of Certificate
        One for each pass of "newton"; for Frank-Wolfe, the one behind `gap_`.
    n_passes_ : int
        Searches for "newton"; evaluations of the loss at the final radius for Frank-Wolfe.
    radius_, gap_ : float or None
        For Frank-Wolfe: the radius used, and a bound on how far the risk is above its minimum there. Both
        are 0 if no conjunction stood out.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
    """
