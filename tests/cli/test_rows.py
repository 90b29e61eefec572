"""No row is lost in a quoted cell or taken for the header."""

from pathlib import Path

import pytest

SEARCH = "search t.csv -k 1 --no-scale"
LOCATIONS = 'name,note,x\na,"Old Mill,0\nb,ford,1\nc,{},30\nd,dock,70\ne,pier,2\n'


def write_table(text):
    Path("t.csv").write_bytes(text.encode())


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("note", ['the "Weir" inn', 'Weir" inn', "no closing quote"])
def test_stray_quotes_are_ordinary_characters(stnn, separator, line_end, note):
    write_table(LOCATIONS.format(note).replace(",", separator).replace("\n", line_end))
    for query in [], ["t.csv", "-k", "1"]:
        assert stnn(SEARCH, "--id", "name", *query).column("query") == list("abcde")
    assert stnn(SEARCH, "--id", "name").column("neighbor") == list("baecb")


@pytest.mark.parametrize(
    ("text", "row_number", "row_count"),
    [
        (LOCATIONS.format('the Weir"'), 2, 5),
        ('name,x\n"a,0.5\nb,1\nc",2\nd,9\n', 2, 4),
        ('x,note\n0.5,mill\n1,"\n2,"\n9,dock\n', 3, 4),
        ("name,note,x\n" + "a,b,0.5\n" * 500 + 'a,"b,1\na,b" c,2\n', 502, 502),
        ("x,note\n" + "0.5,b\n" * 500 + '1,"b\n2,c', 502, 502),
    ],
    ids=["valid CSV", "first column", "ditto marks", "past the sample", "unclosed"],
)
def test_rows_inside_a_quoted_cell_are_rejected(stnn, text, row_number, row_count):
    write_table(text)
    Path("train.csv").write_text("x\n0.5\n")
    for line in SEARCH, "search train.csv t.csv -k 1":
        message = stnn.fails(line, "--missing", "drop")
        assert f"row {row_number} " in message
        assert "--no-quotes" in message
        assert len(stnn(line, "--no-quotes").rows) == row_count


def test_a_stray_quote_beside_quoted_cells_is_rejected(stnn):
    write_table('x,name,note,y\n0.5,a,b,1\n1.5,"Old,b,2\n2.5,a,"p, q",3\n9.5,a,b,4\n')
    assert "row 3 has a quoted cell" in stnn.fails(SEARCH)


def test_quotes_option_confirms_a_multiline_cell(stnn):
    write_table(LOCATIONS.format('the Weir"'))
    assert stnn(SEARCH, "--id", "name", "--quotes").column("query") == list("ade")


def test_multiline_text_is_one_cell(stnn):
    address = "12 Main St, Apt 4\nSpringfield, IL"
    write_table(f'name,address,x\na,"{address}",0.5\nb,"5"" pipe",1\nc,5" pipe,9\n')
    assert stnn(SEARCH, "--id", "address").column("query") == [address, '5" pipe', '5" pipe']


def test_prose_with_a_comma_before_a_line_break_is_one_cell(stnn):
    write_table('text,x\n"Dear Bob,\nthanks",0.5\n"Sizes\nsmall, 5\nlarge",1\nplain,9\n')
    assert stnn(SEARCH).column("neighbor") == ["1", "0", "1"]


def test_a_lone_quote_can_be_a_cell(stnn):
    write_table('the 0.5 1\n" 1 0.25\ncat 0.5 1.5\ndog 2 0.5\n')
    result = stnn(SEARCH, "--sep", "space", "--no-header", "--id", "0")
    assert result.column("query") == ["the", '"', "cat", "dog"]
    assert (result.rows[0]["neighbor"], result.rows[0]["distance"]) == ("cat", "0.5")


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,a\n1,1,2,a\n5,7,9,b\n5,7,8,b\n",
        "0,1,2\n10,10,20\n50,70,90\n50,70,80\n",
        "0,1,2,a\n1.5,1.5,2.5,a\n5.5,7.5,9.5,b\n5.5,7.5,8.5,b\n",
        "2001,2002,2003\n1990,1995,1999\n1980,1985,2010\n1970,1985,2010\n",
        "3001,3002,3003\n15,17,19\n18,15,20\n70,85,10\n",
        "?,?,a\n1.5,2.5,a\n1.6,2.4,b\n9.5,9.5,b\n",
        "NA,NA\n1.5,2.5\n1.6,2.4\n9.5,9.5\n",
        ",c\n1.5,a\n1.6,b\n9.5,b\n",
        "1.5,broken\n1.5,2.5\n1.6,2.4\n9.5,9.5\n",
        "TRUE,FALSE\nTRUE,TRUE\nFALSE,TRUE\nFALSE,FALSE\n",
        "\N{MINUS SIGN}1.5,<0.1,inf\n1.5,2.5,1\n1.6,2.4,1\n9.5,9.5,1\n",
    ],
)
def test_a_data_row_is_not_taken_for_the_header(stnn, text):
    write_table(text)
    assert "--no-header" in stnn.fails(SEARCH, "--missing", "drop")
    assert stnn(SEARCH, "--missing", "drop", "--no-header").column("query")[-1] == "3"


@pytest.mark.parametrize(
    "text",
    [
        "0,1,2,label\n1.5,1.0,2.5,a\n5.5,7.5,9.5,b\n",
        ",0,1,2\n0,1,1,2\n1,5,7,9\n",
        "country,2001,2002,2003\na,1,1,2\nb,5,7,9\n",
        "area,2020\n1.5,7\n2.5,9\n",
        "K,Na\n1.5,7\n2.5,9\n",
        "25%,50%\n1.5,7\n2.5,9\n",
    ],
)
def test_names_that_resemble_values_are_a_header(stnn, text):
    write_table(text)
    assert stnn(SEARCH).column("query") == ["0", "1"]


def test_header_option_does_not_skip_a_header_with_an_empty_name(stnn):
    write_table("x,,z\n1.5,2,3\n4.5,5,6\n9.5,8,7\n")
    assert "--skip-rows" in stnn.fails(SEARCH, "--header")
    assert len(stnn(SEARCH, "--skip-rows", "0").rows) == 3


@pytest.mark.parametrize("names", [("oak", "oak", "elm"), ("1", "2", "3")])
def test_a_short_header_means_row_names(stnn, names):
    write_table("height,weight\n{},1.5,30.5\n{},1.6,90.5\n{},9.5,31.5\n".format(*names))
    assert stnn(SEARCH, "--columns", "height").column("distance", float) == pytest.approx([0.1, 0.1, 7.9])


def test_a_short_header_above_measurements_is_rejected(stnn):
    write_table("x,y\n1.5,2.5,7\n1.6,2.4,8\n9.5,9.5,7\n")
    assert "2 names for 3 columns" in stnn.fails(SEARCH)
