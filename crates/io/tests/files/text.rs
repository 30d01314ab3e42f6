//! CSV, and ids as text.

use warpnear_io::{read_id_rows, read_ids, read_ids_with};

use super::*;

const CLEAN: [[f32; 3]; 3] = [[1.5, -2.0, 0.25], [0.125, 4.5, 1e-7], [7.75, 8.5, -9.5]];

#[test]
fn a_file_as_it_is_really_saved_equals_the_clean_one() {
    let files = [
        "1.5,-2,0.25\n0.125,4.5,1e-7\n7.75,8.5,-9.5",
        "x,y,z\n1.5,-2,0.25\n0.125,4.5,1e-7\n7.75,8.5,-9.5\n",
        "\u{feff}1.5,-2,0.25\r\n0.125,4.5,1E-07\r\n7.75,8.5,-9.5\r\n",
        "1.5,-2,0.25\r0.125,4.5,1E-07\r7.75,8.5,-9.5\r",
        "\n1.5, -2, 0.25\n\n 0.125 , 4.5 , 1e-7 \n  \n7.75, 8.5, -9.5\n,,\n",
        "1.5\t-2\t0.25\n0.125\t4.5\t1e-7\n7.75\t8.5\t-9.5\n",
        "1.5|-2|0.25\n0.125|4.5|1e-7\n7.75|8.5|-9.5\n",
        "\"1.5\",\"-2\",\"0.25\"\n\"0.125\",\"4.5\",\"1e-7\"\n\"7.75\",\"8.5\",\"-9.5\"\n",
        // Spreadsheets, with titles, margins and decimal commas.
        "Readings,,\n,,\nx,y,z\n1.5,-2,0.25\n0.125,4.5,1E-07\n7.75,8.5,-9.5\n",
        "Readings of 3 May, 2024\n1.5,-2,0.25\n0.125,4.5,1E-07\n7.75,8.5,-9.5\n",
        "Readings,,\n,,\n1.5,-2,0.25\n0.125,4.5,1E-07\n7.75,8.5,-9.5\n,,\n",
        "Readings,,,\nname,x,y,z\na,1.5,-2,0.25\nb,0.125,4.5,1E-07\nc,7.75,8.5,-9.5\n",
        "Exported,2024,\nx,y,z\n1.5,-2,0.25\n0.125,4.5,1E-07\n7.75,8.5,-9.5\n",
        ",,,,\n,x,y,z,\n,1.5,-2,0.25,\n,0.125,4.5,1E-07,\n,7.75,8.5,-9.5,\n",
        "1,5;−2;0,25\n0,125;4,5;1E−07\n7,75;8,5;−9,5\n",
        "id,x,y,z\n4,1.5,-2,0.25\n7,0.125,4.5,1E-07\n9,7.75,8.5,-9.5\nTotal,9.375,11,-9.25\n,,,\n",
        "sep=;\nx;y;z\n1,5;-2;0,25\n0,125;4,5;1,00E-07\n7,75;8,5;-9,5\n",
        "1,5\t-2\t0,25\n0,125\t4,5\t1,00E-07\n7,75\t8,5\t-9,5\n",
        "\"1,5\",-2,\"0,25\"\n\"0,125\",\"4,5\",1E-07\n\"7,75\",\"8,5\",\"-9,5\"\n",
        "ID;x;y;z;Note\n7;1.5;-2;0.25;a, b\n3;0.125;4.5;1e-7;\"c;\nd\"\n9;7.75;8.5;-9.5;\n",
        // pandas and R.
        ",0,1,2\n0,1.5,-2.0,0.25\n1,0.125,4.5,1e-07\n2,7.75,8.5,-9.5\n",
        "0,1,2\n1.5,-2.0,0.25\n0.125,4.5,1e-07\n7.75,8.5,-9.5\n",
        "0,1,2,label\n1.5,-2.0,0.25,3\n0.125,4.5,1e-07,1\n7.75,8.5,-9.5,3\n",
        "id,0,1,2\n8,1.5,-2.0,0.25\n3,0.125,4.5,1e-07\n5,7.75,8.5,-9.5\n",
        ",0,1,2\nant,1.5,-2.0,0.25\nbee,0.125,4.5,1e-07\ncat,7.75,8.5,-9.5\n",
        ",Unnamed: 0,x,y,z\n0,0,1.5,-2.0,0.25\n1,1,0.125,4.5,1e-07\n2,2,7.75,8.5,-9.5\n",
        "\"\",\"V1\",\"V2\",\"V3\"\n\"1\",1.5,-2,0.25\n\"2\",0.125,4.5,1e-07\n\"3\",7.75,8.5,-9.5\n",
        ",text,v\n0,\"a, b\",\"[1.5, -2.0, 0.25]\"\n1,c,[0.125 4.5 1e-07]\n2,d,\"[np.float32(7.75), 8.5,\n -9.5]\"\n",
        // numpy.savetxt, word2vec and GloVe.
        "3 3\nthe 1.5 -2 0.25 \n1984 0.125 4.5 1e-7 \nof 7.75 8.5 -9.5 \n",
        "# made with 2 seeds\n# id x y z\n0 1.5e+00 -2.0e+00 2.5e-01\n1  0.125  4.5  1e-7\n2 7.75 8.5 -9.5\n",
        "the 1.5 -2 0.25\nsum 0.125 4.5 1e-7\ntotal 7.75 8.5 -9.5\n",
        "the 1.5 -2 0.25\n\" 0.125 4.5 1e-7\n1984 7.75 8.5 -9.5\n",
    ];
    for file in files {
        let outcome = open("a.csv", file, &ReadParams::new());
        assert_eq!(
            outcome.as_ref().map(rows_of).map_err(ToString::to_string),
            Ok(CLEAN.map(Vec::from).into()),
            "{file}"
        );
    }
    let utf16: Vec<u16> = format!("\u{feff}{}", files[5]).encode_utf16().collect();
    assert_eq!(read("a.txt", little_endian(&utf16)), CLEAN);
    assert_eq!(read("a.csv", [b"L\xe4nge,", &files[1].as_bytes()[2..]].concat()), CLEAN);
    assert_eq!(read("a.csv.gz", gzipped(files[2].as_bytes())), CLEAN);
}

#[test]
fn small_and_whole_numbered_files_are_not_mistaken() {
    assert_eq!(read("a.csv", "1,0.5,0.25"), [[1.0, 0.5, 0.25]]);
    assert_eq!(read("a.csv", "0,1,2"), [[0.0, 1.0, 2.0]]);
    assert_eq!(read("a.csv", "1,5\n20,250\n"), [[1.0, 5.0], [20.0, 250.0]]);
    assert_eq!(read("a.csv", "1,2,3\n4,5,6\n0,0,9\n"), [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [0.0, 0.0, 9.0]]);
    assert_eq!(read("a.csv", "0\n1\n2\n"), [[0.0], [1.0], [2.0]]);
    assert_eq!(read("a.csv", "0,0.5\n0,1.5\n"), [[0.0, 0.5], [0.0, 1.5]]);
}

#[test]
fn missing_values_are_nan_and_keep_their_row() {
    let rows = read("a.csv", "x,y\n,0.5\nnan,NA\n1.5,inf\n");
    assert_eq!(format!("{rows:?}"), "[[NaN, 0.5], [NaN, NaN], [1.5, inf]]");
}

#[test]
fn a_row_without_a_vector_keeps_its_number() {
    let files = [
        ("x,y\n9.5,9.5\n,\n1.5,2.5\n", 1),
        ("x\ty\r\n9.5\t9.5\r\n\t\r\n1.5\t2.5\r\n", 1),
        ("x y\n9.5 9.5\n \n1.5 2.5\n", 1),
        ("9.5,9.5\n\"\",\"\"\n1.5,2.5\n", 1),
        ("x,y\n9.5,9.5\n#VALUE!,#REF!\n1.5,2.5\n", 1),
        ("v\n[9.5 9.5]\n\"\"\n[1.5 2.5]\n", 1),
        ("id,v\n4,[9.5 9.5]\n2,\n7,[1.5 2.5]\n", 1),
        (",\n9.5,9.5\n1.5,2.5\n", 0),
        ("NA,NA\n9.5,9.5\n1.5,2.5\n", 0),
        ("x,y\n,\n9.5,9.5\n1.5,2.5\n", 0),
        ("# x,y\n,\n9.5,9.5\n1.5,2.5\n", 0),
        (",0,1\n0,,\n1,9.5,9.5\n2,1.5,2.5\n", 0),
        ("x,y\n#DIV/0!,#DIV/0!\n9.5,9.5\n1.5,2.5\n", 0),
        ("#DIV/0!,#NAME?\n9.5,9.5\n1.5,2.5\n", 0),
        ("name,x,y\nant,,\nbee,9.5,9.5\ncat,1.5,2.5\n", 0),
        ("name,x,y\n#ant,,\nbee,9.5,9.5\ncat,1.5,2.5\n", 0),
        ("ant,NA,NA\nbee,9.5,9.5\ncat,1.5,2.5\n", 0),
        ("text,v\nant,\nbee,[9.5 9.5]\ncat,[1.5 2.5]\n", 0),
        ("text,v\nant,[]\nbee,[9.5 9.5]\ncat,[1.5 2.5]\n", 0),
        ("text,v\nant,nan\nbee,[9.5 9.5]\ncat,[1.5 2.5]\n", 0),
    ];
    for (file, missing) in files {
        let mut expected = vec![[9.5, 9.5], [1.5, 2.5]];
        expected.insert(missing, [f32::NAN; 2]);
        let outcome = open("a.csv", file, &ReadParams::new()).map(|file| rows_of(&file));
        assert_eq!(format!("{outcome:?}"), format!("Ok({expected:?})"), "{file}");
    }
    assert_eq!(format!("{:?}", read("a.csv", "x,y\n#DIV/0!,2\n1.5,2.5\n")), "[[NaN, 2.0], [1.5, 2.5]]");
    assert_eq!(format!("{:?}", read("a.csv", "x\n1.5\n\"\"\n2.5\n\n")), "[[1.5], [NaN], [2.5]]");
    let margin = open("a.csv", "x,y\n1.5,2.5\n,\n,\n", &ReadParams::new()).unwrap();
    assert_eq!(margin.notes(), ["left out the empty rows from line 3 on"]);
}

#[test]
fn a_line_that_may_be_a_row_is_named() {
    assert_refused("a.csv", "ant,,\nbee,9.5,9.5\n", &["line 1", "title", "NaN"]);
    assert_refused("a.csv", "x\n1.5\n\n2.5\n", &["line 3", "blank", "NaN"]);
    assert_refused("a.csv", "x\r\n\r\n1.5\r\n", &["line 2", "blank"]);
    assert_refused("a.csv", "x,y\n?,?\n1.5,2.5\n3.5,4.5\n", &["line 2, column 1", "\"?\""]);
    assert_refused("a.csv", "text,v\nant,failed\nbee,[1.5 2.5]\n", &["line 2", "--header yes"]);
    assert_refused("a.csv", "x,y\noops,\n1.5,2.5\n", &["line 2"]);
    assert_refused("a.csv", ",1,2\n4,5,6\n", &["line 1", "--header"]);
    assert_refused("a.csv", ",0\n4.5,5.5\n", &["line 1", "--header"]);
    let units = "x,y\nm,s\n1.5,2.5\n";
    assert_refused("a.csv", units, &["line 2", "--header yes"]);
    assert_eq!(rows_of(&open("a.csv", units, &ReadParams::new().header(true)).unwrap()), [[1.5, 2.5]]);
}

#[test]
fn a_list_on_each_line_needs_no_quotes() {
    assert_eq!(read("a.jsonl", "[0.5,1.5,2.5]\n[3.5, 4.5, 5.5]\n"), [[0.5, 1.5, 2.5], [3.5, 4.5, 5.5]]);
}

#[test]
fn whatever_is_left_out_is_noted() {
    let file = open("a.csv", "Title\n\n,0,1,name\n0,0.5,1.5,a\n1,2.5,3.5,b\n", &ReadParams::new()).unwrap();
    assert_eq!(
        file.notes(),
        ["took line 3 for a header", "left out line 1", "left out column 1, column 4 (\"name\")"]
    );
}

#[test]
fn an_ambiguous_file_is_refused_with_a_remedy_that_works() {
    let cases = [
        ("0,5,7\n1,9,2\n2,4,4\n", "column 1 counts up by one", "--columns 2-3", 2),
        ("0.5,1.5,3\n2.5,3.5,1\n", "column 3 has whole numbers", "--columns 1-2", 2),
        ("p1,p2,digit,p3\n1,5,3,0\n2,5,1,9\n", "column 3 (\"digit\") is not numbered", "--columns 1-2,4", 3),
        ("a,b\n[1 2],[3]\n", "each hold vectors", "--columns", 0),
    ];
    for (file, cause, remedy, dim) in cases {
        assert_refused("a.csv", file, &[cause, remedy]);
        if let Some(columns) = remedy.strip_prefix("--columns ") {
            assert_eq!(
                open("a.csv", file, &ReadParams::new().columns(columns)).unwrap().vectors().dim(),
                dim
            );
            assert_eq!(
                open("a.csv", file, &ReadParams::new().columns("all")).unwrap().vectors().dim(),
                dim + 1
            );
        }
    }
    let file = "0,1,2\n9,4,5\n3,8,1\n";
    assert_refused("a.csv", file, &["line 1", "--header"]);
    let rows = |header| open("a.csv", file, &ReadParams::new().header(header)).unwrap().vectors().rows();
    assert_eq!([rows(true), rows(false)], [2, 3]);
}

#[test]
fn columns_are_chosen_by_name_or_position() {
    let choose = |columns| open("a.csv", "id,x,y-2,name\n4,0.5,1.5,a\n", &ReadParams::new().columns(columns));
    assert_eq!(rows_of(&choose("y-2, 1").unwrap()), [[1.5, 4.0]]);
    assert_eq!(rows_of(&choose("X").unwrap()), [[0.5]]);
    assert_eq!(rows_of(&open("a.csv", "X,x\n0.5,1.5\n", &ReadParams::new().columns("x")).unwrap()), [[1.5]]);
    assert_says(choose("2-"), &["column 4 (\"name\") does not hold numbers"]);
    for missing in ["z", "0", "5", "3-2", ""] {
        assert_says(choose(missing), &[&format!("no column {missing:?}")]);
    }
}

#[test]
fn a_mistake_is_named_with_its_line() {
    assert_refused(
        "a.csv",
        "x,y\r\n\r\n0.5,1.5\r\n2.5,oops\r\n3.5,4.5\r\n",
        &["line 4, column 2 (\"y\")", "\"oops\""],
    );
    assert_refused("a.csv", "0.5,1.o5,2.5\n0.5,1.5,3.5\n0.5,1.5,3.5\n", &["line 1, column 2", "\"1.o5\""]);
    assert_refused("a.csv", "0.5,1.5,2.5\n0.5,1.5\n", &["line 2 has 2 cells", "3"]);
    assert_refused("a.csv", "0.5,1.5\n0.5,1.5,2.5\n", &["line 2 has 3 cells", "2"]);
    assert_refused("a.csv", "0.5,1.5,a\n0.5,1.5,\"b\n2.5,3.5,c\n", &["line 2", "never closed"]);
    assert_refused("a.csv", "0.5,\"1,234\"\n1.5,\"2,500\"\n", &["\"1,234\"", "thousands"]);
    assert_refused("a.csv", "0,5;1.234,5\n1,5;2.500,5\n", &["line 1, column 2", "\"1.234,5\""]);
    assert_refused("a.csv", "1.234,5;2.345,6\n3.456,7;4.567,8\n", &["no rows of plain numbers", "4.567,8"]);
    assert_refused("a.csv", "a,[0.5,1.5,2.5]\nb,[0.5,1.5,2.5]\n", &["line 1"]);
    assert_refused("a.csv", "v\n[0.5 1.5 ... 2.5]\n", &["line 2", "shortened"]);
    assert_refused("a.csv", "id,v\n1,[0.5 1.5]\n2,[2.5]\n", &["line 3", "1 numbers", "has 2"]);
    assert_refused("a.csv", "1e39,0.5\n", &["line 1, column 1", "too large"]);
    assert_refused("a.csv", "x,y\n", &["no rows"]);
    assert_refused("a.csv", "\r\n", &["empty"]);
}

#[test]
fn ids_are_read_one_a_line() {
    let ids = |text: &str| with_file("ids.txt", text, |path| read_ids(path));
    assert_eq!(ids("\u{feff}id\r\n9223372036854775807\r\n\r\n -5 \r\n\"7\"\r\n").unwrap(), [i64::MAX, -5, 7]);
    assert_eq!(ids("12.0\n1.300000000000000000e+01").unwrap(), [12, 13]);
    assert_eq!(ids("").unwrap(), []);
    assert_says(ids("1\n\n2x\n"), &["ids.txt", "line 3", "\"2x\""]);
    assert_says(ids("1x\n2\n"), &["line 1"]);
    assert_says(ids("1,0\n2,0\n"), &["column 1, column 2", "--id-column"]);
    assert_says(ids("1.23457E+14\n"), &["lost digits"]);
    assert_says(ids("9223372036854775808\n"), &["int64"]);
}

#[test]
fn a_first_id_of_0_may_be_the_header_of_a_series() {
    let ids =
        |text: &str, params: ReadParams| with_file("ids.csv", text, |path| read_ids_with(path, &params));
    for text in ["0\n5\n7\n", "\u{feff}\"0\"\r\n5\r\n7\r\n"] {
        assert_says(ids(text, ReadParams::new()), &["ids.csv", "--header"]);
        assert_eq!(ids(text, ReadParams::new().header(true)).unwrap(), [5, 7]);
        assert_eq!(ids(text, ReadParams::new().header(false)).unwrap(), [0, 5, 7]);
    }
    assert_says(ids("0\n", ReadParams::new()), &["--header"]);
    assert_eq!(ids("id\n0\n5\n", ReadParams::new()).unwrap(), [0, 5]);
    assert_eq!(ids("5\n0\n", ReadParams::new()).unwrap(), [5, 0]);
    assert_eq!(ids("col1\n5\n", ReadParams::new().header(true)).unwrap(), [5]);
}

#[test]
fn ids_are_found_in_a_table_as_it_is_really_saved() {
    let ids =
        |text: &str, params: ReadParams| with_file("ids.csv", text, |path| read_ids_with(path, &params));
    let files = [
        "sep=,\nid\n5\n9007199254740993\n",
        "# Exported: 2020-11-11\nStale rows\n\nid\n5\n9007199254740993\n",
        "5,checked\n9007199254740993,checked\n",
        "year;ID;user_id\n2020;5;1\n2021;9007199254740993;2\n",
        "title,doc_id,x\na,5,0.5\nb,9007199254740993,1.5\n",
        ",0\n0,5\n1,9007199254740993\n",
    ];
    for file in files {
        assert_eq!(ids(file, ReadParams::new()).unwrap(), [5, 9_007_199_254_740_993], "{file}");
    }
    let unclear = "doc,year\na,2020\nb,2021\n";
    assert_says(ids(unclear, ReadParams::new()), &["\"doc\"", "\"year\"", "--id-column"]);
    assert_eq!(ids(unclear, ReadParams::new().id_column("year")).unwrap(), [2020, 2021]);
    assert_says(ids(unclear, ReadParams::new().id_column("1")), &["\"doc\"", "whole numbers"]);
    assert_says(ids("id,year\na,2020\nb,2021\n", ReadParams::new()), &["\"id\"", "whole numbers"]);
}

#[test]
fn an_id_column_is_no_dimension() {
    let with_ids = |text: &str, params: ReadParams| open("a.csv", text, &params.id_column("doc"));
    for params in [ReadParams::new(), ReadParams::new().columns("all")] {
        let file = with_ids("x,doc,y\n0.5,-9223372036854775807,1.5\n2.5,16777217.0,3.5\n", params).unwrap();
        assert_eq!(rows_of(&file), [[0.5, 1.5], [2.5, 3.5]]);
        assert_eq!((file.ids(), file.notes()), (Some(&[-i64::MAX, 16_777_217][..]), &[][..]));
    }
    for (id, cause) in
        [("", "missing"), ("1.5", "whole number"), ("1.23457E+14", "lost digits"), ("n7", "\"n7\"")]
    {
        let file = format!("doc,x\n4,0.5\n{id},1.5\n5,2.5\n");
        assert_says(with_ids(&file, ReadParams::new()), &["line 3, column 1 (\"doc\")", cause]);
    }
    assert_says(
        open("a.npy", fixture!("plain.npy"), &ReadParams::new().id_column("doc")),
        &["array", "--ids"],
    );
}

#[test]
fn booleans_are_dimensions_if_nothing_else_is_or_they_are_named() {
    assert_eq!(read("a.csv", "name,a,b\nant,True,False\nbee,FALSE,true\n"), [[1.0, 0.0], [0.0, 1.0]]);
    assert_eq!(read("a.csv", "v\n\"[True, False]\"\n"), [[1.0, 0.0]]);
    let mixed = "true,x,ok\n0.5,1.5,True\n2.5,3.5,False\n";
    assert_eq!(read("a.csv", mixed), [[0.5, 1.5], [2.5, 3.5]]);
    let all = open("a.csv", mixed, &ReadParams::new().columns("all")).unwrap();
    assert_eq!(rows_of(&all), [[0.5, 1.5, 1.0], [2.5, 3.5, 0.0]]);
}

#[test]
fn columns_follow_the_order_of_the_file_that_they_go_with() {
    let like = ReadParams::new().like(open("a.csv", "x,y\n0.5,1.5\n", &ReadParams::new()).unwrap().shape());
    assert_eq!(rows_of(&open("b.csv", "Y,id,X\n3.5,7,2.5\n", &like).unwrap()), [[2.5, 3.5]]);
    assert_eq!(rows_of(&open("b.csv", "y,x,z\n3.5,2.5,0.5\n", &like).unwrap()), [[3.5, 2.5, 0.5]]);
    assert_eq!(rows_of(&open("b.csv", "3.5,2.5\n", &like).unwrap()), [[3.5, 2.5]]);
}

#[test]
fn candidates_are_read_from_csv() {
    let rows = |text: &str| with_file("a.csv", text, |path| read_id_rows(path)?.to_vec());
    assert_eq!(rows("0,1,2\n16777217,-1,4\n").unwrap(), [0, 1, 2, 16_777_217, -1, 4]);
    assert_eq!(rows(",0,1\n0,5,6\n1,7,8\n").unwrap(), [5, 6, 7, 8]);
    assert_says(rows("0,5,6\n1,7,8\n2,9,3\n"), &["column 1 counts up", "add a header"]);
    assert_says(rows("5,6\n7,\n"), &["line 2, column 2", "-1"]);
}
