from vidrift.cache.source import SourceOptions


def test_options_are_formatted_as_keyword_arguments():
    options = SourceOptions.from_arguments(None, r"p\d", (0, 0, 32, 32), None, True)
    assert options.format_arguments() == r"`group_by='p\\d', crop='0,0,32,32', whole=True`"
