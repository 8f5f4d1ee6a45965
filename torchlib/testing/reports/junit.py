"""A run as JUnit XML: a suite for each mode, and a case for each op and dtype."""

import re
from xml.etree.ElementTree import Element, SubElement, tostring

from torchlib.testing.reports import text
from torchlib.testing.results import Outcome, Run

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def render(run: Run) -> str:
    root = Element("testsuites")
    for mode in dict.fromkeys(result.pair.mode for result in run.pairs):
        suite = SubElement(root, "testsuite", name=mode)
        for result in (result for result in run.pairs if result.pair.mode == mode):
            case = SubElement(suite, "testcase", classname=f"{mode}.{result.pair.op}", name=result.pair.dtype)
            message = text.tally(result.counts)
            if result.failures:
                failure = SubElement(case, "failure", type=result.outcome, message=message)
                failure.text = "\n".join(text.failures(Run(run.settings, [result])))
            elif result.outcome is not Outcome.PASS:
                SubElement(case, "skipped", message=message)
    if run.unmatched:
        suite = SubElement(root, "testsuite", name="rules")
        for rule in run.unmatched:
            case = SubElement(suite, "testcase", classname="rules", name=rule)
            SubElement(case, "failure", message="matches no sample")
    for element in (root, *root):
        for attribute, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
            element.set(attribute, str(len(element.findall(f".//{tag}"))))
    return _NOT_IN_XML.sub("\ufffd", tostring(root, encoding="unicode"))
